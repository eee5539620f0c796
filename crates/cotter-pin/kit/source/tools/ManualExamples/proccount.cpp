// Counts the calls and the instructions of each routine, in a program with one thread.
#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "proccount.out", "output file");
static std::ofstream output;
struct Counts {
    std::string routine, image;
    UINT64 calls, instructions;
};
static std::list<Counts> all;

static VOID Increment(UINT64* count) { ++*count; }

static VOID Routine(RTN rtn, VOID*) {
    all.push_back({RTN_Name(rtn), IMG_Name(SEC_Img(RTN_Sec(rtn))), 0, 0});
    Counts& counts = all.back();
    RTN_Open(rtn);
    RTN_InsertCall(rtn, IPOINT_BEFORE, AFUNPTR(Increment), IARG_PTR, &counts.calls, IARG_END);
    for (INS ins = RTN_InsHead(rtn); INS_Valid(ins); ins = INS_Next(ins))
        INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(Increment), IARG_PTR, &counts.instructions,
                       IARG_END);
    RTN_Close(rtn);
}

static VOID Fini(INT32, VOID*) {
    output << "Procedure\tImage\tCalls\tInstructions\n";
    for (const Counts& it : all)
        if (it.instructions > 0)
            output << it.routine << "\t" << it.image << "\t" << it.calls << "\t" << it.instructions
                   << "\n";
}

int main(int argc, char* argv[]) {
    PIN_InitSymbols();
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    RTN_AddInstrumentFunction(Routine, nullptr);
    PIN_AddFiniFunction(Fini, nullptr);
    PIN_StartProgram();
}
