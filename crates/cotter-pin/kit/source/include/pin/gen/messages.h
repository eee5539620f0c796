// Messages, logs and assertions.

extern "C" {
VOID cotter_message(LOGTYPE, const CHAR* text);
NORETURN VOID cotter_fail(const CHAR* prefix, const CHAR* text, PIN_ERRTYPE);
VOID cotter_write_error(const CHAR*, INT32 type, PIN_ERR_SEVERITY_TYPE, INT32 count, va_list);
UINT64 MilliSecondsElapsed();
}

inline VOID PIN_WriteErrorMessage(const CHAR* text, INT32 type, PIN_ERR_SEVERITY_TYPE severity,
                                  INT32 count, ...) {
    COTTER_WITH_LIST(count, cotter_write_error(text, type, severity, count, list));
}

class MESSAGE_TYPE {
  public:
    MESSAGE_TYPE(const std::string&, const std::string& prefix, BOOL terminates, BOOL, BOOL enabled,
                 BOOL, LOGTYPE where, const std::string&)
        : _prefix(prefix), _terminates(terminates), _enabled(enabled), _where(where) {}
    BOOL on() const { return _enabled; }
    VOID enable() { _enabled = true; }
    VOID disable() { _enabled = false; }
    VOID Message(const std::string& text, BOOL hasPrefix = TRUE, PIN_ERRTYPE type = PIN_ERR_NONE) {
        const std::string prefix = hasPrefix ? _prefix : "";
        if (_terminates) cotter_fail(prefix.c_str(), text.c_str(), type);
        cotter_message(_where, (prefix + text).c_str());
    }

  private:
    std::string _prefix;
    BOOL _terminates, _enabled;
    LOGTYPE _where;
};

struct MESSAGE_TYPE_ALWAYS_ON : MESSAGE_TYPE { using MESSAGE_TYPE::MESSAGE_TYPE; };

// Pin's own kinds of message. Each is made when it is first used.
template <CHAR LETTER, LOGTYPE WHERE> MESSAGE_TYPE& cotter_message_type() {
    static MESSAGE_TYPE type("", LETTER ? std::string(1, LETTER) + ": " : "",
                             LETTER == 'E' || LETTER == 'C' || LETTER == 'A', FALSE, TRUE, FALSE, WHERE, "");
    return type;
}
#define COTTER_KIND_OF_MESSAGE(letter, where) \
    (LEVEL_BASE::cotter_message_type<letter, LEVEL_BASE::LOGTYPE_##where>())
#define MessageTypeError COTTER_KIND_OF_MESSAGE('E', CONSOLE)
#define MessageTypeCriticalError COTTER_KIND_OF_MESSAGE('C', CONSOLE)
#define MessageTypeAssert COTTER_KIND_OF_MESSAGE('A', CONSOLE)
#define MessageTypeConsole COTTER_KIND_OF_MESSAGE(0, CONSOLE)
#define MessageTypeConsoleNoPrefix MessageTypeConsole
#define MessageTypeWarning COTTER_KIND_OF_MESSAGE('W', LOGFILE)
#define MessageTypeInfo COTTER_KIND_OF_MESSAGE('I', LOGFILE)
#define MessageTypeStats COTTER_KIND_OF_MESSAGE('S', LOGFILE)
#define MessageTypeLog COTTER_KIND_OF_MESSAGE(0, LOGFILE)

inline std::string AssertString(const CHAR* file, const CHAR* function, unsigned line,
                                const std::string& text) {
    return std::string(file) + ": " + function + ": " + std::to_string(line) + ": " + text;
}

#define COTTER_SAY(where, prefix, text) \
    LEVEL_BASE::cotter_message(LEVEL_BASE::where, (std::string(prefix) + (text)).c_str())
#define COTTER_FAIL(prefix, text, type) \
    LEVEL_BASE::cotter_fail(prefix, std::string(text).c_str(), LEVEL_BASE::type)
#define QMESSAGE(type, text) do { if ((type).on()) (type).Message(text); } while (0)
#define LOG(text) COTTER_SAY(LOGTYPE_LOGFILE, "", text)
#define INFO(text) COTTER_SAY(LOGTYPE_LOGFILE, "I: ", text)
#define STATS(text) COTTER_SAY(LOGTYPE_LOGFILE, "S: ", text)
#define WARNING(text) COTTER_SAY(LOGTYPE_LOGFILE, "W: ", text)
#define CONSOLE(text) COTTER_SAY(LOGTYPE_CONSOLE, "", text)
#define CONSOLE_NOPREFIX(text) CONSOLE(text)
#define PIN_ERROR(text) COTTER_FAIL("E: ", text, PIN_ERR_INTERNAL)
#define PIN_ERROR_DEBUGGER(text) COTTER_FAIL("E: ", text, PIN_ERR_DEBUGGER)
#define ASSERTQ(text) COTTER_FAIL("A: ", text, PIN_ERR_ASSERT)
#define ASSERT(condition, text) \
    do { \
        if (__builtin_expect(!(condition), 0)) \
            ASSERTQ(LEVEL_BASE::AssertString(__FILE__, __func__, __LINE__, std::string() + text)); \
    } while (0)
#define ASSERTX(condition) ASSERT(condition, "assertion failed: " #condition)
