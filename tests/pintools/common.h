// What the test tools share.
#include "pin.H"

// Calls `instrument` with the program's routine of this name, opened.
inline VOID OnRoutine(const char* name, VOID (*instrument)(RTN)) {
    typedef std::pair<const char*, VOID (*)(RTN)> Wish;
    const IMAGECALLBACK loaded = [](IMG image, VOID* value) {
        if (!IMG_IsMainExecutable(image)) return;
        const Wish& wish = *static_cast<Wish*>(value);
        const RTN routine = RTN_FindByName(image, wish.first);
        RTN_Open(routine);
        wish.second(routine);
        RTN_Close(routine);
    };
    IMG_AddInstrumentFunction(loaded, new Wish(name, instrument));
}

static VOID Prepare();

int main(int argc, char* argv[]) {
    PIN_InitSymbols();
    if (PIN_Init(argc, argv)) return 2;
    Prepare();
    PIN_StartProgram();
}
