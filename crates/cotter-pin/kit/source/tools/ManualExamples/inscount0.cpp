// Counts the instructions of a program with one thread, with a call for each.
#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "inscount.out", "output file");
static std::ofstream output;
static UINT64 total;

static VOID Count() { total++; }

static VOID Instruction(INS ins, VOID*) {
    INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(Count), IARG_END);
}

static VOID Fini(INT32, VOID*) { output << "Count " << total << "\n"; }

int main(int argc, char* argv[]) {
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    INS_AddInstrumentFunction(Instruction, nullptr);
    PIN_AddFiniFunction(Fini, nullptr);
    PIN_StartProgram();
}
