// Knobs are read by position, and again after a followed exec. Without the switch, it runs natively.
// run: -follow_execv 1 TOOL -t 0x10 -v -item a -item b -- exec
// prints: 28 4.5 44332211 / 16 1 2 / 16 1 2
// run: -ifeellucky -follow-execv 0 -injection child TOOL -v 0 -- exec
// prints: 28 4.5 44332211 / 3 0 0
// run: TOOL -t 1 -t 2 -- exec
// prints: E: trying to overwrite write-once knob -t: "1", and then "2"
// run: TOOL -t x -- exec
// prints: E: Error in string conversion: "x" is not an integer of 32 bits
#include "common.h"

static KNOB<UINT32> number(KNOB_MODE_WRITEONCE, "pintool", "t", "3", "a number");
static KNOB<BOOL> flag(KNOB_MODE_WRITEONCE, "pintool", "v", "0", "a flag");
static KNOB<std::string> items(KNOB_MODE_APPEND, "pintool", "item", "", "a list");

static VOID Prepare() {
    PIN_AddFiniFunction([](INT32, VOID*) {
        cout << number << " " << flag << " " << items.NumberOfValues() << endl;
    }, nullptr);
}
