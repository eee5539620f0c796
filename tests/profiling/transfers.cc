// Each way to leave a function. Every `leaf` call names the route that led to it by its caller.
// build: -O2 -g -pthread -fno-reorder-blocks-and-partition
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <pthread.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION extern "C" __attribute__((noipa))
// Keeps the call before it from becoming a jump.
#define STAY() asm volatile("")

static volatile int sink;
static jmp_buf landing;
static sigjmp_buf recovery;
static ucontext_t scheduler, tasks[2];

FUNCTION void leaf() { sink = sink + 1; }

FUNCTION void direct(int depth) {
    if (depth) direct(depth - 1);
    leaf();
    STAY();
}

FUNCTION void pong(int depth);
FUNCTION void bottom() { leaf(); STAY(); }
FUNCTION void ping(int depth) { depth ? pong(depth - 1) : bottom(); STAY(); }
FUNCTION void pong(int depth) { ping(depth); STAY(); }

FUNCTION void odd(int left);
FUNCTION void even(int left) { if (left) odd(left - 1); }
FUNCTION void odd(int left) { even(left - 1); }
FUNCTION void tail() { leaf(); }
// Its callee takes an argument off the stack as it returns.
extern "C" void pushes();
#ifdef __x86_64__
#define RESULT "%rax"
#define WORD "8"
#else
#define RESULT "%eax"
#define WORD "4"
#endif
asm(".type pushes, @function; pushes: push $0; call pops; push $0; call leaf; pop " RESULT "; ret;"
    ".size pushes, . - pushes; .type pops, @function; pops: ret $" WORD "; .size pops, . - pops");
FUNCTION void through_plt() { getppid(); STAY(); }

FUNCTION void jumper() { longjmp(landing, 1); }
FUNCTION void skipped() { jumper(); STAY(); }
FUNCTION void jumps() {
    if (!setjmp(landing)) skipped();
    leaf();
    STAY();
}

FUNCTION void thrower() { throw 1; }
FUNCTION void unwound() { thrower(); STAY(); }
FUNCTION void catches() {
    try { unwound(); } catch (int) { leaf(); }
    STAY();
}

FUNCTION void handler(int signal) {
    leaf();
    if (signal != SIGUSR1) siglongjmp(recovery, 1);
}
FUNCTION void crashes(int how) {
    if (how) __builtin_trap();
    // cppcheck-suppress nullPointer
    *(volatile int *)(size_t)(8 * !sink) = 1;
}
FUNCTION void signals() {
    raise(SIGUSR1);
    if (!sigsetjmp(recovery, 1)) crashes(0);
    if (!sigsetjmp(recovery, 1)) crashes(1);
    leaf();
    STAY();
}

FUNCTION void yield(ucontext_t *from, ucontext_t *to) { swapcontext(from, to); STAY(); }
FUNCTION void first_task() { for (;;) { leaf(); yield(&tasks[0], &tasks[1]); } }
FUNCTION void second_task() { for (;;) { leaf(); leaf(); yield(&tasks[1], &scheduler); } }
FUNCTION void switches() {
    static char far_stack[1 << 16];
    char near_stack[1 << 16] = {};
    for (int task = 0; task < 2; task++) {
        getcontext(&tasks[task]);
        tasks[task].uc_stack = {task ? near_stack : far_stack, 0, sizeof far_stack};
        makecontext(&tasks[task], task ? second_task : first_task, 0);
    }
    for (int turn = 0; turn < 5; turn++) {
        yield(&scheduler, &tasks[0]);
        leaf();
    }
}

FUNCTION void *worker(void *) { leaf(); return nullptr; }
FUNCTION void in_child() { leaf(); _exit(0); }

int main() {
    char signal_stack[1 << 16];
    stack_t alternate = {signal_stack, 0, sizeof signal_stack};
    sigaltstack(&alternate, nullptr);
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_ONSTACK;
    const int caught[] = {SIGUSR1, SIGSEGV, SIGILL};
    for (int signal : caught) sigaction(signal, &action, nullptr);

    for (int round = 0; round < 3; round++) {
        direct(9);
        ping(4);
        even(1000);
        tail();
        pushes();
        through_plt();
        jumps();
        catches();
        signals();
    }
    switches();
    pthread_t threads[4];
    for (auto &thread : threads) pthread_create(&thread, nullptr, worker, nullptr);
    for (auto &thread : threads) pthread_join(thread, nullptr);
    if (!fork()) in_child();
    wait(nullptr);
}
