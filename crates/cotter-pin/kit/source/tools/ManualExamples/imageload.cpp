// Writes the name of each image as it is loaded and unloaded.
#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "imageload.out", "output file");
static std::ofstream output;
static VOID Load(IMG image, VOID*) {
    output << "Loading " << IMG_Name(image) << ", Image id = " << IMG_Id(image) << "\n";
}

static VOID Unload(IMG image, VOID*) { output << "Unloading " << IMG_Name(image) << "\n"; }

int main(int argc, char* argv[]) {
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    IMG_AddInstrumentFunction(Load, nullptr);
    IMG_AddUnloadFunction(Unload, nullptr);
    PIN_StartProgram();
}
