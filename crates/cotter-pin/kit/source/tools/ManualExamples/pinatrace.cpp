// Writes each read and write of memory, except those of gathers and scatters.
#include <mutex>

#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "pinatrace.out", "output file");
static std::ofstream output;
static std::mutex writing;

static VOID Write(VOID* instruction, UINT32 kind, VOID* address) {
    std::lock_guard<std::mutex> held(writing);
    output << instruction << ": " << char(kind) << " " << address << "\n";
}

static VOID Watch(INS ins, UINT32 operand, char kind) {
    INS_InsertPredicatedCall(ins, IPOINT_BEFORE, AFUNPTR(Write), IARG_INST_PTR, IARG_UINT32, kind,
                             IARG_MEMORYOP_EA, operand, IARG_END);
}

static VOID Instruction(INS ins, VOID*) {
    if (INS_HasScatteredMemoryAccess(ins)) return;
    for (UINT32 operand = 0; operand < INS_MemoryOperandCount(ins); operand++) {
        if (INS_MemoryOperandIsRead(ins, operand)) Watch(ins, operand, 'R');
        if (INS_MemoryOperandIsWritten(ins, operand)) Watch(ins, operand, 'W');
    }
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
