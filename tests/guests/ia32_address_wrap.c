// Every sum that makes an address wraps around at 4 GiB.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"

long cells[] = {11, 22, 33, 4};
__thread long local = 44;

int main(void) {
    CHECK_EAX("mov $-4, %%ecx; mov cells + 8(%%ecx), %%eax", 22);
    CHECK_EAX("mov $cells + 8, %%ecx; mov $-2, %%edx; mov (%%ecx, %%edx, 4), %%eax", 11);
    CHECK_EAX("mov $0x40000001, %%edx; mov cells(, %%edx, 4), %%eax", 22);
    CHECK_EAX("mov $-4, %%ecx; push cells + 12(%%ecx); pop %%eax", 33);
    CHECK_EAX("mov $-4, %%ecx; movd cells + 4(%%ecx), %%mm0; movd %%mm0, %%eax; emms", 11);
    CHECK_EAX("mov $cells + 16, %%ecx; mov $-30, %%edx; bt %%edx, (%%ecx); sbb %%eax, %%eax", -1);
    CHECK_EAX("mov $-4, %%ecx; jmp *2f + 4(%%ecx); 2: .long 1f; 1: mov $1, %%eax", 1);
    // A thread's variables lie below its segment's base.
    CHECK_EAX("mov $local@ntpoff, %%ecx; mov %%gs:(%%ecx), %%eax", local);
    CHECK_EAX("xor %%eax, %%eax; mov %%gs:local@ntpoff, %%ah", local << 8);
    CHECK_EAX("mov $8, %%esi; lods %%gs:(%%esi), %%eax", pthread_self());

    catch_faults();
    CHECK_FAULTS("mov $-4, %%ecx; mov 12(%%ecx), %%eax", SIGSEGV, 14);
    CHECK_EQ(fault.info.si_addr, 8);
    CHECK_FAULTS("mov $4, %%ecx; mov -12(%%ecx), %%eax", SIGSEGV, 14);
    CHECK_EQ(fault.info.si_addr, -8);
    return ok();
}
