// Writes the arguments of malloc and free, and malloc's results.
#include <mutex>

#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "malloctrace.out", "output file");
static std::ofstream output;
static std::mutex writing;

static VOID Write(const char* before, ADDRINT value, const char* after) {
    std::lock_guard<std::mutex> held(writing);
    output << before << std::hex << std::showbase << value << after << "\n";
}

static VOID Watch(IMG image, const char* name, const char* opening, bool hasResult) {
    const RTN rtn = RTN_FindByName(image, name);
    if (!RTN_Valid(rtn)) return;
    RTN_Open(rtn);
    RTN_InsertCall(rtn, IPOINT_BEFORE, AFUNPTR(Write), IARG_PTR, opening,
                   IARG_FUNCARG_ENTRYPOINT_VALUE, 0, IARG_PTR, ")", IARG_END);
    if (hasResult)
        RTN_InsertCall(rtn, IPOINT_AFTER, AFUNPTR(Write), IARG_PTR, "  returns ",
                       IARG_FUNCRET_EXITPOINT_VALUE, IARG_PTR, "", IARG_END);
    RTN_Close(rtn);
}

static VOID Image(IMG image, VOID*) {
    Watch(image, "malloc", "malloc(", true);
    Watch(image, "free", "free(", false);
}

int main(int argc, char* argv[]) {
    PIN_InitSymbols();
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    IMG_AddInstrumentFunction(Image, nullptr);
    PIN_StartProgram();
}
