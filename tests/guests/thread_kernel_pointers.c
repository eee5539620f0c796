// The kernel's robust list and id word for each thread are those that the program registered.
#include "check.h"
#include <linux/futex.h>
#include <sys/prctl.h>

static void *check_pointers(void *unused) {
    struct robust_list_head own = {{&own.list}, 0, NULL}, *original, *head;
    size_t size;
    CHECK(syscall(SYS_get_robust_list, 0, &original, &size) == 0);
    CHECK((uintptr_t)original - pthread_self() < PAGE);
    CHECK(syscall(SYS_set_robust_list, &own, sizeof own) == 0);
    CHECK(syscall(SYS_get_robust_list, gettid(), &head, &size) == 0 && head == &own);
    CHECK(syscall(SYS_set_robust_list, original, size) == 0);

    pid_t *id_word;
    skip_unless(prctl(PR_GET_TID_ADDRESS, &id_word) == 0, "PR_GET_TID_ADDRESS");
    CHECK((uintptr_t)id_word - pthread_self() < PAGE);
    CHECK_EQ(*id_word, gettid());
    return NULL;
}

int main(void) {
    check_pointers(NULL);
    join(start_thread(check_pointers, NULL));
    CHECK_EQ(IN_CHILD(check_pointers(NULL)), 0);
    return ok();
}
