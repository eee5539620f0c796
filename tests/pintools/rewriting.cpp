// The awkward instructions use other memory: `enter`, `iretq`, a jump through memory and a gather.
// A deleted jump still has its taken edge.
// run: TOOL -- awkward
// prints: saved frame pointer 7 / iretq / jump to the moved target 1 / taken / 10 21 0 23
#include "common.h"

static REG moved;
static ADDRINT place[5];

static ADDRINT Elsewhere() { return ADDRINT(place); }

static VOID Entered() { cout << "saved frame pointer " << place[0] << endl; }

// The program's own copy is spoilt, so that only the moved one can work.
static ADDRINT Move(ADDRINT* from, UINT32 size) {
    memcpy(place, from, size);
    from[0] = 0;
    if (size > 8) cout << "iretq" << endl;
    return Elsewhere();
}

static VOID Jumped(ADDRINT target) { cout << "jump to the moved target " << (target == place[0]) << endl; }

static VOID Taken() { cout << "taken" << endl; }

static VOID Scatter(ISCATTERED_MEMORY_REWRITE* elements) {
    static const UINT32 others[] = {20, 21, 22, 23};
    for (UINT32 at = 1; at < elements->NumOfElements(); at++)
        elements->SetElementAddress(at, ADDRINT(others + at));
}

static VOID Rewrite(INS ins) {
    if (INS_Opcode(ins) == XED_ICLASS_ENTER) {
        INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(Elsewhere), IARG_RETURN_REGS, moved, IARG_END);
        INS_InsertCall(ins, IPOINT_AFTER, AFUNPTR(Entered), IARG_END);
        INS_RewriteMemoryOperand(ins, 0, moved);
    } else if (INS_IsIRet(ins) || (INS_IsBranch(ins) && INS_IsMemoryRead(ins))) {
        INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(Move), IARG_MEMORYOP_EA, 0, IARG_MEMORYOP_SIZE, 0,
                       IARG_RETURN_REGS, moved, IARG_END);
        INS_RewriteMemoryOperand(ins, 0, moved);
        if (!INS_IsIRet(ins))
            INS_InsertCall(ins, IPOINT_TAKEN_BRANCH, AFUNPTR(Jumped), IARG_BRANCH_TARGET_ADDR, IARG_END);
    } else if (INS_IsDirectBranch(ins)) {
        INS_InsertDirectJump(ins, IPOINT_AFTER, INS_DirectControlFlowTargetAddress(ins));
        INS_InsertCall(ins, IPOINT_TAKEN_BRANCH, AFUNPTR(Taken), IARG_END);
        INS_Delete(ins);
    } else if (INS_IsVgather(ins)) {
        INS_InsertCall(ins, IPOINT_BEFORE, AFUNPTR(Scatter), IARG_REWRITE_SCATTERED_MEMOP, IARG_END);
        INS_RewriteScatteredMemoryOperand(ins, 0);
    }
}

static VOID Prepare() {
    moved = PIN_ClaimToolRegister();
    OnRoutine("awkward", [](RTN it) {
        for (INS ins = RTN_InsHead(it); INS_Valid(ins); ins = INS_Next(ins)) Rewrite(ins);
    });
}
