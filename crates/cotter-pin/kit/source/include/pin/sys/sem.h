/* Pin's runtime defines this union, which glibc leaves to the caller of `semctl`. */
#pragma once
#pragma GCC system_header
#include_next <sys/sem.h>

#undef _SEM_SEMUN_UNDEFINED
union semun {
    int val;
    struct semid_ds* buf;
    unsigned short* array;
    struct seminfo* __buf;
};
