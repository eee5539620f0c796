// The images that a tool describes take the place of the program's.
// run: TOOL -- calls
// prints: +first 1 0x1000 0x1fff one / +second 0 0x8000 0x80ff two / -second / 28 4.5 44332211 / -first
#include "common.h"

static IMG Replay(const char* name, ADDRINT start, USIZE size, BOOL isMain, const char* routine) {
    const IMG image = IMG_CreateAt(name, start, size, start / 2, isMain);
    RTN_CreateAt(start + 16, routine);
    IMG_ReplayImageLoad(image);
    return image;
}

static VOID Loaded(IMG image, VOID*) {
    const ADDRINT low = IMG_LowAddress(image);
    ASSERTX(APP_ImgTail().index == image.index && IMG_LoadOffset(image) == low / 2);
    ASSERTX(IMG_Type(image) == IMG_TYPE_API_CREATED);
    cout << "+" << IMG_Name(image) << " " << IMG_IsMainExecutable(image) << hex << " 0x" << low
         << " 0x" << IMG_HighAddress(image) << " " << RTN_FindNameByAddress(low + 20) << endl;
}

static VOID Prepare() {
    PIN_SetReplayMode(REPLAY_MODE_IMAGEOPS);
    Replay("first", 0x1000, 0x1000, TRUE, "one");
    IMG_AddInstrumentFunction(Loaded, nullptr);
    IMG_AddUnloadFunction([](IMG image, VOID*) { cout << "-" << IMG_Name(image) << endl; }, nullptr);
    PIN_AddThreadStartFunction([](THREADID, CONTEXT*, INT32, VOID*) {
        IMG_ReplayImageUnload(Replay("second", 0x8000, 0x100, FALSE, "two"));
    }, nullptr);
}
