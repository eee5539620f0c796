/* Pin's runtime has this header, which glibc dropped in 2.28. */
#pragma once

struct ustat {
    int f_tfree;
    unsigned long f_tinode;
    char f_fname[6], f_fpack[6];
};
