// Code in a System V segment runs as written through another attachment, and goes with shmdt.
#include "check.h"
#include <sys/shm.h>

int main(void) {
    uint8_t *code = NULL;
    for (int round = 0; round < 10; round += 2) {
        int segment = shmget(IPC_PRIVATE, PAGE, 0700);
        skip_unless(segment >= 0, "System V shared memory");
        uint8_t *writable = shmat(segment, NULL, 0);
        CHECK(shmctl(segment, IPC_RMID, NULL) == 0 && writable != (void *)-1);
        code = shmat(segment, code, SHM_RDONLY | SHM_EXEC | (code ? SHM_REMAP : 0));
        CHECK(code != (void *)-1);
        for (int value = round; value < round + 2; value++) {
            emit_return(writable, value);
            CHECK_RETURNS(code, value);
        }
    }
    CHECK(shmdt(code) == 0);
    CHECK_EQ(killed_by(IN_CHILD(call_code(code))), SIGSEGV);
    return ok();
}
