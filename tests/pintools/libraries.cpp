// A tool uses Boost, zlib, SQLite, RTTI and `thread_local`, and unwinds the program's stack.
// libraries: -lz -lsqlite3 -lunwind-x86_64 -lunwind
// run: TOOL -- threads
// prints: work 8 / gone / work 8 / gone / work 8 / gone / 3610a686 3610a686 42 int
#include <libunwind.h>
#include <sqlite3.h>
#include <zlib.h>

#include <boost/core/demangle.hpp>
#include <boost/crc.hpp>

#include "common.h"

// Each thread starts afresh, although it takes the place of the one before.
static thread_local int count = 7;
struct Farewell {
    string text = "gone";
    ~Farewell() { cout << text << endl; }
};

static VOID Unwind(const CONTEXT* context) {
    VOID* frames[2];
    ASSERTX(PIN_Backtrace(context, frames, 2) == 2);
    unw_context_t registers;
    unw_cursor_t cursor;
    unw_word_t caller;
    ASSERTX(PIN_GetInitialContextForUnwind(context, &registers) == 0);
    ASSERTX(unw_init_local2(&cursor, &registers, UNW_INIT_SIGNAL_FRAME) == 0 && unw_step(&cursor) > 0);
    unw_get_reg(&cursor, UNW_REG_IP, &caller);
    ASSERTX(caller == ADDRINT(frames[1]));
    thread_local Farewell farewell;
    cout << RTN_FindNameByAddress(caller) << " " << ++count << endl;
}

static VOID Fini(INT32, VOID*) {
    boost::crc_32_type sum;
    sum.process_bytes("hello", 5);
    cout << hex << sum.checksum() << " " << crc32(0, reinterpret_cast<const Bytef*>("hello"), 5);
    sqlite3* database;
    sqlite3_open(":memory:", &database);
    sqlite3_exec(database, "select 6 * 7", [](VOID*, int, char** row, char**) {
        return cout << " " << row[0], 0;
    }, nullptr, nullptr);
    cout << " " << boost::core::demangle(typeid(int).name()) << endl;
}

static VOID Prepare() {
    OnRoutine("add", [](RTN add) {
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Unwind), IARG_CONST_CONTEXT, IARG_END);
    });
    PIN_AddFiniFunction(Fini, nullptr);
}
