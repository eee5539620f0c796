// Counts the instructions of all threads, and prints the total on stderr.
#include "pin.H"

// Each thread's count has a cache line to itself.
static struct alignas(64) { UINT64 instructions; } counts[PIN_MAX_THREADS];

static VOID Count(THREADID thread, UINT32 amount) { counts[thread].instructions += amount; }

static VOID Trace(TRACE trace, VOID*) {
    for (BBL bbl = TRACE_BblHead(trace); BBL_Valid(bbl); bbl = BBL_Next(bbl))
        BBL_InsertCall(bbl, IPOINT_ANYWHERE, AFUNPTR(Count), IARG_THREAD_ID, IARG_UINT32,
                       BBL_NumIns(bbl), IARG_END);
}

static VOID Fini(INT32, VOID*) {
    UINT64 total = 0;
    for (const auto& count : counts) total += count.instructions;
    std::cerr << "Count " << total << "\n";
}

int main(int argc, char* argv[]) {
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    TRACE_AddInstrumentFunction(Trace, nullptr);
    PIN_AddFiniFunction(Fini, nullptr);
    PIN_StartProgram();
}
