// Counts the instructions that run, by opcode.
#include "pin.H"

static KNOB<std::string> outputName(KNOB_MODE_WRITEONCE, "pintool", "o", "opcodemix.out", "output file");
static std::ofstream output;
struct Block {
    std::vector<OPCODE> opcodes;
    UINT64 runs;
};
static std::list<Block> blocks;

static VOID Count(UINT64* runs) { ATOMIC::OPS::Increment<UINT64>(runs, 1); }

static VOID Trace(TRACE trace, VOID*) {
    for (BBL bbl = TRACE_BblHead(trace); BBL_Valid(bbl); bbl = BBL_Next(bbl)) {
        blocks.emplace_back();
        Block& block = blocks.back();
        for (INS ins = BBL_InsHead(bbl); INS_Valid(ins); ins = INS_Next(ins))
            block.opcodes.push_back(INS_Opcode(ins));
        BBL_InsertCall(bbl, IPOINT_ANYWHERE, AFUNPTR(Count), IARG_PTR, &block.runs, IARG_END);
    }
}

static VOID Fini(INT32, VOID*) {
    std::map<OPCODE, UINT64> counts;
    UINT64 total = 0;
    for (const Block& block : blocks) {
        for (OPCODE opcode : block.opcodes) counts[opcode] += block.runs;
        total += block.runs * block.opcodes.size();
    }
    for (const auto& it : counts)
        if (it.second > 0)
            output << ljstr(OPCODE_StringShort(it.first), 20) << decstr(it.second, 16) << "\n";
    output << ljstr("*total", 20) << decstr(total, 16) << "\n";
}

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
