// FS takes segments from set_thread_area and modify_ldt, follows their changes, and is each thread's own.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"

long first[] = {1, 2}, second[] = {3, 4}, selector, far_pointer[2];

static void *use_second(void *entry) {
    CHECK_EAX("mov %%fs:4, %%eax", 2);
    struct user_desc segment = segment_at((intptr_t)entry, second);
    CHECK(syscall(SYS_set_thread_area, &segment) == 0);
    CHECK_EAX("mov %%fs:4, %%eax", 4);
    return NULL;
}

static void drop_fs(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(REGS(context)[REG_FS], selector);
    CHECK_EQ(REGS(context)[REG_CS], 0x23);
    CHECK_EQ(REGS(context)[REG_DS], 0x2b);
    CHECK_EAX("xor %%eax, %%eax; mov %%eax, %%fs; mov %%fs, %%eax", 0);
}

int main(void) {
    CHECK_EAX("mov %%cs, %%eax; mov %%ss, %%ecx; mov %%cl, %%ah", 0x2b23);
    CHECK_EAX("push %%ds; pop %%es; mov %%es, %%eax", 0x2b);

    struct user_desc segment = segment_at(-1, first);
    CHECK(syscall(SYS_set_thread_area, &segment) == 0);
    selector = far_pointer[1] = segment.entry_number << 3 | 3;
    CHECK_EAX("mov selector, %%fs; mov %%fs:4, %%eax", 2);
    CHECK_EAX("addr16 mov %%fs:0, %%eax", 1);
    CHECK_EAX("lfs far_pointer, %%ecx; mov %%fs:(%%ecx), %%eax", 1);
    join(start_thread(use_second, (void *)(intptr_t)segment.entry_number));
    CHECK_EAX("mov %%fs:4, %%eax", 2);

    on_signal(SIGUSR1, drop_fs, 0);
    raise(SIGUSR1);
    CHECK_EAX("mov %%fs:4, %%eax", 2);
    CHECK_EQ(IN_CHILD(CHECK_EAX("mov %%fs:4, %%eax", 2)), 0);

    catch_faults();
    CHECK_FAULTS("mov $0x1237, %%eax; mov %%eax, %%fs", SIGSEGV, 13);
    CHECK_EQ(fault.registers[REG_ERR], 0x1234);
    CHECK_EQ(fault.registers[REG_FS], selector);

    segment = segment_at(5, second);
    skip_unless(syscall(SYS_modify_ldt, 1, &segment, sizeof segment) == 0, "modify_ldt");
    selector = 5 << 3 | 7;
    CHECK_EAX("push %%gs; mov selector, %%gs; mov %%gs:0, %%eax; pop %%gs", 3);
    segment.seg_not_present = 1;
    CHECK(syscall(SYS_modify_ldt, 1, &segment, sizeof segment) == 0);
    CHECK_FAULTS("mov selector, %%fs", SIGBUS, 11);
    return ok();
}
