// Writes each system call's number, arguments and result.
#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "strace.out", "output file");
static std::ofstream output;
static VOID Entry(THREADID thread, CONTEXT* context, SYSCALL_STANDARD standard, VOID*) {
    output << "[" << thread << "] " << PIN_GetSyscallNumber(context, standard) << "(" << std::hex;
    for (UINT32 index = 0; index < 6; index++)
        output << (index ? ", 0x" : "0x") << PIN_GetSyscallArgument(context, standard, index);
    output << std::dec << ")\n";
}

static VOID Exit(THREADID thread, CONTEXT* context, SYSCALL_STANDARD standard, VOID*) {
    output << "[" << thread << "] returns " << INT64(PIN_GetSyscallReturn(context, standard))
           << ", errno " << PIN_GetSyscallErrno(context, standard) << "\n";
}

int main(int argc, char* argv[]) {
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    PIN_AddSyscallEntryFunction(Entry, nullptr);
    PIN_AddSyscallExitFunction(Exit, nullptr);
    PIN_StartProgram();
}
