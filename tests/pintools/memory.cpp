// The switches that place and limit memory, and what happens when it runs out.
// run: -pin_memory_range 0x200000000:0x240000000 -cc_memory_range 0x280000000:0x290000000 TOOL -- calls
// prints: 28 4.5 44332211 / heap in 0x200000000, code in 0x280000000
// run: -pin_memory_size 50000000 TOOL -exhaust -- calls
// prints: 28 4.5 44332211 / no more after 4 blocks of 10 MB, warned 0 times
// run: TOOL -limit 50000000 -exhaust -- calls
// prints: 28 4.5 44332211 / no more after 4 blocks of 10 MB, warned 1 times
// run: -reserve_memory reserved.txt -restrict_memory 0x1000000:0x100000000 TOOL -free -- reserved
// prints: 0 / reserved 1, next mapping at 0x300000000
// run: -pin_memory_range 2:1 TOOL -- calls
// prints: E: expected an address range LOW:HIGH, not "2:1"
// run: -thread_stack_size 512 TOOL -stack 400 -exhaust 0 -free 1 -- calls
// prints: 28 4.5 44332211 / reserved 0, next mapping at *
// run: -thread_stack_size 512 TOOL -stack 600 -- calls
// prints: C: Pin stack overflow: -thread_stack_size gives the tool more
#include <sys/resource.h>

#include "common.h"

static KNOB<BOOL> exhausts(KNOB_MODE_WRITEONCE, "pintool", "exhaust", "0", "take all memory");
static KNOB<BOOL> looks(KNOB_MODE_WRITEONCE, "pintool", "free", "0", "look for free addresses");
static KNOB<UINT64> limit(KNOB_MODE_WRITEONCE, "pintool", "limit", "0", "an RLIMIT_AS to set");
static KNOB<UINT32> depth(KNOB_MODE_WRITEONCE, "pintool", "stack", "0", "KiB of stack to use");
static int warnings;

static OS_MEMORY_AT_ADDR_INFORMATION MappingFrom(ADDRINT address) {
    OS_MEMORY_AT_ADDR_INFORMATION mapping;
    ASSERTX(OS_RETURN_CODE_IS_SUCCESS(OS_QueryMemory(0, Addrint2VoidStar(address), &mapping)));
    return mapping;
}

static VOID Exhaust() {
    static VOID* volatile blocks[20];
    int count = 0;
    while (count < 20 && (blocks[count] = malloc(10000000))) count++;
    cout << "no more after " << count << " blocks of 10 MB, warned " << warnings << " times" << endl;
}

static VOID SayWhere() {
    OS_MEMORY_AT_ADDR_INFORMATION mapping = MappingFrom(0);
    while (mapping.MapSize && mapping.Protection != (PROT_READ | PROT_WRITE | PROT_EXEC))
        mapping = MappingFrom(ADDRINT(mapping.BaseAddress) + mapping.MapSize);
    const std::vector<char> block(1 << 22);
    cout << "heap in " << RoundDown<const VOID*>(block.data(), 1 << 30) << ", code in "
         << RoundDown(mapping.BaseAddress, 1 << 28) << endl;
}

static VOID Fini(INT32, VOID*) {
    if (exhausts) return Exhaust();
    if (!looks) return SayWhere();
    // The program's heap lies below this, and its code's translations would lie above.
    cout << "reserved " << PIN_WasMemoryReservedInLoadTime() << ", next mapping at "
         << MappingFrom(0x41000000).BaseAddress << endl;
}

static VOID UseStack() {
    volatile char* bottom = static_cast<char*>(__builtin_alloca(depth * 1024 + 1));
    for (INT32 at = depth * 1024; at >= 0; at -= 1024) bottom[at] = 0;
}

// Tools count on what Pin's allocator happens to do.
static VOID CheckAllocator() {
    for (int round = 0; round < 2; round++) {
        volatile long* block = static_cast<long*>(malloc(64));
        // cppcheck-suppress [uninitdata, nullPointerOutOfMemory]
        ASSERTX(block[5] == 0);
        block = static_cast<long*>(realloc(const_cast<long*>(block), 800));
        ASSERTX(block[99] == 0);
        block[5] = block[99] = 1;
        free(const_cast<long*>(block));
    }
    VOID* aligned;
    ASSERTX(posix_memalign(&aligned, 2, 8) == 0 && posix_memalign(&aligned, 3, 8) == EINVAL);
}

static VOID Prepare() {
    CheckAllocator();
    const rlimit most = {limit, RLIM_INFINITY};
    if (limit) setrlimit(RLIMIT_AS, &most);
    PIN_AddOutOfMemoryFunction([](size_t, VOID*) { warnings++; }, nullptr);
    OnRoutine("add", [](RTN it) { RTN_InsertCall(it, IPOINT_BEFORE, AFUNPTR(UseStack), IARG_END); });
    PIN_AddFiniFunction(Fini, nullptr);
}
