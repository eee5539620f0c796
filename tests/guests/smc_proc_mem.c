// Read-only code, the program's own included, runs as changed through /proc/self/mem.
#include "check.h"

ASSEMBLY("constant: mov $-1, %eax; ret");
extern uint8_t constant[];

int main(void) {
    uint8_t bytes[6];
    int memory = open("/proc/self/mem", O_RDWR);
    skip_unless(pwrite(memory, "\xb8", 1, (off_t)constant) == 1, "forced writes to /proc/self/mem");
    CHECK_RETURNS(constant, -1);
    for (int round = 0; round < 10; round++) {
        emit_return(bytes, round);
        if (round % 2) {
            CHECK_EQ(pwrite(memory, bytes, 6, (off_t)constant), 6);
        } else {
            CHECK_EQ(lseek(memory, (off_t)constant, SEEK_SET), constant);
            CHECK_EQ(write(memory, bytes, 6), 6);
        }
        CHECK_RETURNS(constant, round);
    }
    return ok();
}
