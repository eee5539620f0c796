// XED's view of instructions, in Pin's numbers, and the names of images.
// run: TOOL -- calls
// prints: mov eax, dword ptr [rsi-0x5] / REP_MOVSB rcx / /lib64/ld-linux-x86-64.so.2 / 28 4.5 44332211
#include "common.h"

#include <elf.h>
#include <sys/sem.h>
#include <ustat.h>

// What tools expect of Pin's own C library.
struct file_handle { struct ustat a; union semun b; struct flock c; };
static_assert(REG_RSP == 6 && REG_RFLAGS == 25 && REG_RIP == 26 && REG_XMM0 == 91, "Pin's numbers");

static VOID Prepare() {
    bool isFound;
    ASSERTX(PIN_GetAuxVectorValue(AT_PAGESZ, &isFound) == 4096 && isFound);
    OnRoutine("probe", [](RTN probe) {
        const INS ret = RTN_InsTail(probe), load = INS_Prev(ret), copy = INS_Prev(load);
        cout << INS_Disassemble(load) << "\n"
             << INS_Mnemonic(copy) << " " << REG_StringShort(INS_RepCountRegister(copy)) << endl;
        ASSERTX(INS_OperandReg(load, 0) == REG_EAX && INS_MemoryDisplacement(load) == -5);
        ASSERTX(INS_Opcode(copy) == XED_ICLASS_MOVSB && INS_MemoryOperandIsWritten(copy, 0));
        ASSERTX(INS_OperandWritten(copy, INS_MemoryOperandIndexToOperandIndex(copy, 0)));
        ASSERTX(INS_IsMemoryRead(copy) && !INS_HasMemoryRead2(copy));
        ASSERTX(SEC_Name(IMG_SecHead(SEC_Img(RTN_Sec(probe)))).empty());
        ASSERTX(INS_RegRContain(ret, REG_RSP) && INS_RegWContain(ret, REG_RIP));
        ASSERTX(xed_decoded_inst_get_iclass(INS_XedDec(ret)) == XED_ICLASS_RET_NEAR);
        ASSERTX(std::string(xed_reg_enum_t2str(INS_XedExactMapFromPinReg(REG_R9W))) == "R9W");
        ASSERTX(RTN_NumIns(probe) == 6 && hexstr(UINT64(0x400000)) == "0x000400000");
    });
    PIN_AddApplicationStartFunction([](VOID*) {
        const IMG loader = IMG_Prev(APP_ImgTail());
        ASSERTX(IMG_IsVDSO(APP_ImgTail()) && !IMG_Valid(IMG_Next(loader)));
        cout << IMG_Name(loader) << endl;
    }, nullptr);
}
