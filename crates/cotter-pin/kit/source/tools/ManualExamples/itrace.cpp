// Writes the address of each instruction that runs.
#include <mutex>

#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "itrace.out", "output file");
static std::ofstream output;
static std::mutex writing;

static VOID Write(VOID* address) {
    std::lock_guard<std::mutex> held(writing);
    output << address << "\n";
}

static VOID Instruction(INS ins, VOID*) {
    INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(Write), IARG_INST_PTR, IARG_END);
}

static VOID Fini(INT32, VOID*) { output << "#eof\n"; }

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
