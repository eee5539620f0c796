// As inscount1, but each call goes wherever in its block it is cheapest.
#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "inscount.out", "output file");
static std::ofstream output;
static UINT64 total;

static VOID Count(UINT32 instructions) { total += instructions; }

static VOID Trace(TRACE trace, VOID*) {
    for (BBL bbl = TRACE_BblHead(trace); BBL_Valid(bbl); bbl = BBL_Next(bbl))
        BBL_InsertCall(bbl, IPOINT_ANYWHERE, AFUNPTR(Count), IARG_UINT32, BBL_NumIns(bbl),
                       IARG_END);
}

static VOID Fini(INT32, VOID*) { output << "Count " << total << "\n"; }

int main(int argc, char* argv[]) {
    if (PIN_Init(argc, argv)) {
        std::cerr << KNOB_BASE::StringKnobSummary();
        return 1;
    }
    output.open(outputName.Value());
    ASSERT(output, "cannot write " + outputName.Value());
    TRACE_AddInstrumentFunction(Trace, nullptr);
    PIN_AddFiniFunction(Fini, nullptr);
    PIN_StartProgram();
}
