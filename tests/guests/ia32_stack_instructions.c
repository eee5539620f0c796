// Each form of push and pop moves four bytes, and leaves those below it alone, as do calls and returns.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"

ASSEMBLY(R"(
pops_two:   mov 4(%esp), %eax
            add 8(%esp), %eax
            ret $8
word_below: mov -4(%esp), %eax
            ret
)");
long cell = 77;

int main(void) {
    CHECK_EAX("push $-2; pop %%eax", -2);
    CHECK_EAX("push $0x12345678; push (%%esp); pop %%eax; pop %%ecx", 0x12345678);
    CHECK_EAX("push cell; pop %%eax", 77);
    CHECK_EAX("push $5; pop cell; mov cell, %%eax", 5);
    CHECK_EAX("push %%esp; pop %%eax; sub %%esp, %%eax", 0);
    CHECK_EAX("mov %%esp, %%eax; push %%eax; pop %%esp; sub %%esp, %%eax", 0);
    CHECK_EAX("push $1; push $2; pop (%%esp); pop %%eax", 2);
    CHECK_EAX("pushw $1; pushw $2; pop %%eax", 0x10002);
    CHECK_EAX("push %%gs:8; pop %%eax", pthread_self());
    CHECK_EAX("stc; push $1; pop %%eax; adc $0, %%eax", 2);

    CHECK_EAX("mov $3, %%ecx; pusha; mov 24(%%esp), %%eax; mov %%eax, 28(%%esp); popa", 3);
    CHECK_EAX("pusha; mov 12(%%esp), %%eax; add $32, %%esp; sub %%esp, %%eax", 0);
    CHECK_EAX("mov $0x70007, %%eax; pushaw; mov $0x10001, %%eax; popaw", 0x10007);
    CHECK_EAX("stc; pushf; clc; popf; pushf; pop %%eax; and $0x103, %%eax", 3);
    // The flag by which a program finds out that it may use CPUID.
    CHECK_EAX("pushf; pushf; btc $21, (%%esp); popf; pushf; pop %%eax; xor (%%esp), %%eax; popf;"
              "shr $21, %%eax", 1);
    CHECK_EAX("enter $24, $0; mov %%ebp, %%eax; sub %%esp, %%eax; leave", 24);
    CHECK_EAX("enter $0, $1; enter $0, $2; mov -4(%%ebp), %%eax; leave; sub %%ebp, %%eax; leave", 0);

    CHECK_EAX("push $1; push $2; call pops_two", 3);
    CHECK_EAX("movl $9, -8(%%esp); call word_below", 9);
    CHECK_EAX("movl $9, -8(%%esp); mov $word_below, %%ecx; call *%%ecx; mov -8(%%esp), %%eax", 9);
    CHECK_EAX("call word_below; 1: mov -4(%%esp), %%eax; sub $1b, %%eax", 0);
    CHECK_EAX("call 1f; 1: pop %%eax; sub $1b, %%eax", 0);
    CHECK_EAX("push $1f; mov $1, %%eax; ret; inc %%eax; 1:", 1);

    CHECK_EAX("lcall $0x23, $1f; jmp 2f; 1: movzwl 4(%%esp), %%eax; lret; 2:", 0x23);
    CHECK_EAX("push %%cs; push $1f; ljmp *(%%esp); ud2; 1: pop %%eax; pop %%ecx; movzwl %%cx, %%eax", 0x23);
    CHECK_EAX("stc; pushf; push %%cs; push $1f; clc; iret; 1: sbb %%eax, %%eax", -1);
    return ok();
}
