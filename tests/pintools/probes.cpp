// Probes before, after and in place of functions, and the events of probe mode.
// run: -follow_execv TOOL -- vfork
// prints: fork / before 7 from main / after 7 56 / 56 5.5 44332211 / end / end
// run: -probe TOOL -detach -- patient
// prints: leaving / detached / attached / 5
#include "pin.H"

static KNOB<BOOL> detaches(KNOB_MODE_WRITEONCE, "pintool", "detach", "0", "Detach and attach again");
static double (*scale)(double, long);
static long (*probe)(const void*);
static ADDRINT calls;

static struct Ending { ~Ending() { if (!detaches) cout << "end" << endl; } } ending;

static VOID Count(ADDRINT* total, ADDRINT* seventh) { *total += *seventh; }
static VOID Before(ADDRINT from) { cout << "before " << calls << " from " << RTN_FindNameByAddress(from) << endl; }
static VOID After(ADDRINT seventh, ADDRINT sum) { cout << "after " << seventh << " " << sum << endl; }
static double Scale(double value, long by) { return scale(value, by) + double(probe("\1\0\0\0\0\0")); }

static long Add(long (*add)(long, long, long, long, long, long, long), long seventh) {
    if (detaches) PIN_DetachProbed();
    return 2 * add(0, 0, 0, 0, 0, 0, 4 * seventh);
}

static long Five() { return 5; }

static VOID Instrument(IMG image, VOID*) {
    if (!IMG_IsMainExecutable(image)) return;
    const RTN add = RTN_FindByName(image, "add");
    ASSERTX(PIN_IsProbeMode() && !PIN_IsSafeForProbedInsertion(1) && RTN_IsSafeForProbedReplacement(add));
    ASSERTX(RTN_ReplaceSignatureProbed(add, AFUNPTR(Add), IARG_ORIG_FUNCPTR,
                                       IARG_FUNCARG_ENTRYPOINT_VALUE, 6, IARG_END));
    if (detaches) return;
    RTN_InsertCallProbed(add, IPOINT_BEFORE, AFUNPTR(Before), IARG_RETURN_IP, IARG_END);
    RTN_InsertCallProbed(add, IPOINT_AFTER, AFUNPTR(After), IARG_FUNCARG_ENTRYPOINT_VALUE, 6,
                         IARG_FUNCRET_EXITPOINT_VALUE, IARG_END);
    RTN_InsertCallProbed(add, IPOINT_BEFORE, AFUNPTR(Count), IARG_PTR, &calls,
                         IARG_FUNCARG_ENTRYPOINT_REFERENCE, 6, IARG_END);
    probe = reinterpret_cast<decltype(probe)>(RTN_Funptr(RTN_FindByName(image, "probe")));
    scale = reinterpret_cast<decltype(scale)>(RTN_ReplaceProbed(RTN_FindByName(image, "scale"), AFUNPTR(Scale)));
}

static VOID Say(VOID* text) { cout << static_cast<const char*>(text) << endl; }

static VOID Reattach(VOID*) {
    IMG_AddInstrumentFunction([](IMG image, VOID*) {
        if (IMG_IsMainExecutable(image)) RTN_ReplaceProbed(RTN_FindByName(image, "add"), AFUNPTR(Five));
    }, nullptr);
    PIN_AddThreadAttachProbedFunction([](VOID*, VOID*) { cout << "attached" << endl; }, nullptr);
}

int main(int argc, char* argv[]) {
    PIN_InitSymbols();
    if (PIN_Init(argc, argv)) return 2;
    IMG_AddInstrumentFunction(Instrument, nullptr);
    PIN_AddForkFunctionProbed(FPOINT_BEFORE, [](UINT32, VOID*) { cout << "fork" << endl; }, nullptr);
    PIN_AddThreadDetachProbedFunction(Say, const_cast<char*>("leaving"));
    PIN_AddDetachFunctionProbed([](VOID*) {
        cout << "detached" << endl;
        ASSERTX(PIN_AttachProbed(Reattach, nullptr) == ATTACH_INITIATED);
    }, nullptr);
    PIN_StartProgramProbed();
}
