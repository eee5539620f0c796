// A tool to start from. It counts the program's calls and threads.
#include <atomic>

#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "MyPinTool.out", "output file");
static std::ofstream output;
static std::atomic<UINT64> calls;
static UINT64 threads;

// An analysis routine runs with the program, on any of its threads.
static VOID CountCall() { calls++; }

// An instrumentation callback runs when code is first met, and says where the routines go.
static VOID Instruction(INS ins, VOID*) {
    if (INS_IsCall(ins)) INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(CountCall), IARG_END);
}

static VOID ThreadStart(THREADID, CONTEXT*, INT32, VOID*) { threads++; }

static VOID Fini(INT32, VOID*) { output << calls << " calls on " << threads << " threads\n"; }

int main(int argc, char* argv[]) {
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    INS_AddInstrumentFunction(Instruction, nullptr);
    PIN_AddThreadStartFunction(ThreadStart, nullptr);
    PIN_AddFiniFunction(Fini, nullptr);
    PIN_StartProgram();
}
