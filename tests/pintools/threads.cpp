// Threads get fresh ids and their own data, and a tool has the whole C++ runtime.
// run: TOOL -- threads
// prints: 1 called 1 / 2 called 1 / 3 called 1 / 0 called 0 / caught / 20000 / destroyed
#include <stdexcept>
#include <thread>

#include "common.h"

static TLS_KEY key;
static struct Last { ~Last() { cout << "destroyed" << endl; } } last;

static int& Calls(THREADID thread) { return *static_cast<int*>(PIN_GetThreadData(key, thread)); }

static VOID Count() { Calls(PIN_ThreadId())++; }

static VOID Throw() {
    try {
        throw std::runtime_error("caught");
    } catch (const std::exception& error) {
        cout << error.what() << endl;
    }
}

// Readers never see a writer's work half done, and no wake-up is lost.
static VOID Contend(INT32, VOID*) {
    static PIN_RWMUTEX mutex;
    static volatile int first, second;
    std::vector<std::thread> all;
    while (all.size() < 4) all.emplace_back([] {
        for (int round = 0; round < 5000; round++) {
            PIN_RWMutexWriteLock(&mutex);
            first = first + 1;
            if (round % 500 == 0) PIN_Yield();
            second = second + 1;
            PIN_RWMutexUnlock(&mutex);
            PIN_RWMutexReadLock(&mutex);
            ASSERTX(first == second && !PIN_RWMutexTryWriteLock(&mutex) && PIN_RWMutexTryReadLock(&mutex));
            PIN_RWMutexUnlock(&mutex);
            PIN_RWMutexUnlock(&mutex);
        }
    });
    for (std::thread& thread : all) thread.join();
    cout << second << endl;
}

static VOID Prepare() {
    key = PIN_CreateThreadDataKey([](VOID* calls) { delete static_cast<int*>(calls); });
    OnRoutine("add", [](RTN add) { RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Count), IARG_END); });
    PIN_AddThreadStartFunction(
        [](THREADID id, CONTEXT*, INT32, VOID*) { PIN_SetThreadData(key, new int(), id); }, nullptr);
    PIN_AddThreadFiniFunction([](THREADID id, const CONTEXT*, INT32, VOID*) {
        cout << id << " called " << Calls(id) << endl;
    }, nullptr);
    PIN_AddFiniFunction([](INT32, VOID*) { std::thread(Throw).join(); }, nullptr);
    PIN_AddFiniFunction(Contend, nullptr);
}
