// Slides each form of memory operand over the edges of guard pages. It must fault just when the
// tool, from the addresses and sizes that it was given, says that the guard was touched.
#include "api.h"
#include <setjmp.h>

// The tool knows this layout too: a guard, open memory, and another guard.
#define ARENA ((char *)0x10000000)
#define PART 0x10000
enum { TOUCHED = 1, WRITTEN = 2 };
enum { BASE, AVX2, AVX512 };

struct form {
    void (*run)(char *rdi, char *rsi);
    const char *text;
    int level, alignment;
};
extern struct form __start_forms[], __stop_forms[];

#define FORM(level, alignment, text)                                                      \
    ASSEMBLY("8: " text "; ret; .pushsection .rodata; 9: .string \"" text "\";"           \
             ".section forms, \"aw\"; .quad 8b, 9b; .long " #level ", " #alignment "; .popsection");
#define PLAIN(text) FORM(0, 1, text)
#define VEX(text) FORM(1, 1, text "; vzeroupper")
#define EVEX(text) FORM(2, 1, "mov $0x0ff0ff3c, %eax; kmovd %eax, %k1;" text "; vzeroupper")
#define X87(text) PLAIN("fld1;" text "; fninit")
#define ON_STACK(text) PLAIN("mov %rsp, %r11; mov %rbp, %r10; mov %rdi, %rsp;" text "; mov %r10, %rbp; mov %r11, %rsp")
#define WIDTHS(each) each("b", "%al") each("w", "%ax") each("l", "%eax") each("q", "%rax")

#define MODES(before, after)                                                              \
    PLAIN(before "(%rdi)" after)                                                          \
    PLAIN(before "-9(%rdi)" after)                                                        \
    PLAIN("sub $70000, %rdi;" before "70003(%rdi)" after)                                 \
    PLAIN("mov $-3, %r9;" before "5(%rdi, %r9, 8)" after)                                 \
    PLAIN(before "7(, %rdi, 1)" after)                                                    \
    PLAIN("bts $40, %rdi; mov $0xffffffff, %ecx;" before "2(%edi, %ecx, 2)" after)        \
    PLAIN("sub %fs:0, %rdi;" before "%fs:4(%rdi)" after)
MODES("mov ", ", %rax") MODES("addw $1, ", "") MODES("movups %xmm0, ", "") MODES("push ", "; pop %rax")

#define INTEGER(size, register)                                                           \
    PLAIN("mov " register ", (%rdi)") PLAIN("cmp (%rdi), " register)                      \
    PLAIN("neg" size " (%rdi)") PLAIN("mul" size " (%rdi)") PLAIN("shl" size " $3, (%rdi)") \
    FORM(0, 8, "xchg " register ", (%rdi)") PLAIN("xadd " register ", (%rdi)")            \
    PLAIN("cmpxchg " register ", (%rdi)")
WIDTHS(INTEGER)

#define STRINGS(size, register)                                                           \
    PLAIN("stos" size) PLAIN("scas" size) PLAIN("lods" size)                              \
    PLAIN("lea 9(%rdi), %rsi; cmps" size) PLAIN("lea -9(%rdi), %rsi; movs" size)          \
    PLAIN("mov $5, %ecx; rep stos" size) PLAIN("xor %ecx, %ecx; rep stos" size)           \
    PLAIN("std; lea 20(%rdi), %rsi; mov $3, %ecx; rep movs" size "; cld")                 \
    PLAIN("mov %rdi, %rsi; mov $4, %ecx; repe cmps" size)
WIDTHS(STRINGS)

PLAIN("movzbl (%rdi), %eax") PLAIN("movswq (%rdi), %rax") PLAIN("movslq (%rdi), %rax")
PLAIN("xor %eax, %eax; cmovnz (%rdi), %rax") PLAIN("sete (%rdi)") PLAIN("lea (%rdi), %rax")
PLAIN("nopl (%rdi)") PLAIN("cmpxchg8b (%rdi)") FORM(0, 16, "cmpxchg16b (%rdi)")
PLAIN("push %rbx; mov %rdi, %rbx; mov $0x1e3, %eax; sub $200, %rbx; xlat; pop %rbx")
PLAIN("mov $300, %eax; bt %rax, (%rdi)") PLAIN("mov $-77, %eax; btc %eax, (%rdi)")
PLAIN("mov $-40, %eax; bts %ax, (%rdi)") PLAIN("btrl $35, (%rdi)") PLAIN("mov %ds, (%rdi)")
PLAIN("crc32w (%rdi), %eax") PLAIN("movnti %rax, (%rdi)") PLAIN("stmxcsr (%rdi)")
PLAIN("push %rax; pop (%rdi)")

ON_STACK("push %rax") ON_STACK("pushw $1") ON_STACK("pop %rax") ON_STACK("pop %ax")
ON_STACK("pushf") ON_STACK("push 24(%rsp)") ON_STACK("pop 24(%rsp)") ON_STACK("call 1f; 1:")
ON_STACK("lea 1f(%rip), %rax; call *%rax; 1:") ON_STACK("mov %rdi, %rbp; leave")
ON_STACK("enter $0, $0")

X87("flds (%rdi)") X87("fstpl (%rdi)") X87("fldt (%rdi)") X87("fstpt (%rdi)") X87("filds (%rdi)")
X87("fistpll (%rdi)") X87("fbstp (%rdi)") X87("fnstcw (%rdi)") X87("fnstenv (%rdi)")
X87("fnsave (%rdi)") PLAIN("movq (%rdi), %mm0; emms") PLAIN("punpcklbw (%rdi), %mm0; emms")

PLAIN("movss (%rdi), %xmm0") PLAIN("movhps %xmm0, (%rdi)") PLAIN("movddup (%rdi), %xmm0")
PLAIN("cvtps2pd (%rdi), %xmm0") PLAIN("pmovzxbq (%rdi), %xmm0") PLAIN("pinsrw $1, (%rdi), %xmm0")
PLAIN("pextrb $1, %xmm0, (%rdi)") PLAIN("insertps $0, (%rdi), %xmm0") PLAIN("lddqu (%rdi), %xmm0")
PLAIN("pcmpistri $0, (%rdi), %xmm0") FORM(0, 16, "paddd (%rdi), %xmm0") FORM(0, 16, "fxsave64 (%rdi)")
PLAIN("pcmpeqb %xmm1, %xmm1; maskmovdqu %xmm1, %xmm0")

#define SOME_LANES "vpcmpeqd %ymm1, %ymm1, %ymm1; vpsrlq $32, %ymm1, %ymm1; vpslldq $4, %ymm1, %ymm1;"
#define INDICES "mov $0xf9020dfb04f307fe, %rax; vmovq %rax, %xmm2; vpmovsxbd %xmm2, %ymm2;"
VEX("vmovdqu %ymm0, (%rdi)") VEX("vpbroadcastw (%rdi), %ymm0") VEX("vbroadcasti128 (%rdi), %ymm0")
VEX("vextracti128 $1, %ymm0, (%rdi)") VEX("vpmovsxbd (%rdi), %ymm0") VEX("vfmadd231sd (%rdi), %xmm0, %xmm0")
VEX("vcvtps2ph $0, %ymm0, (%rdi)") VEX("vpsllq (%rdi), %ymm0, %ymm0") VEX("movbe (%rdi), %ax")
VEX("shlx %eax, (%rdi), %ecx") VEX(SOME_LANES "vpmaskmovd (%rdi), %ymm1, %ymm0")
VEX(SOME_LANES "vmaskmovps %ymm0, %ymm1, (%rdi)")
VEX(SOME_LANES INDICES "vpgatherdd %ymm1, 3(%rdi, %ymm2, 4), %ymm0")
VEX(SOME_LANES INDICES "vpgatherdq %ymm1, (%rdi, %xmm2, 8), %ymm0")
VEX(SOME_LANES INDICES "vpmovsxdq %xmm2, %ymm2; vgatherqps %xmm1, (%rdi, %ymm2, 2), %xmm0")
FORM(1, 64, "mov $7, %eax; xor %edx, %edx; xsave (%rdi)")
FORM(1, 64, "mov $7, %eax; xor %edx, %edx; vpcmpeqd %ymm1, %ymm1, %ymm1; xsavec (%rdi); vzeroupper")

EVEX("vmovdqu64 -64(%rdi), %zmm16") EVEX("vaddps 8(%rdi){1to16}, %zmm0, %zmm0")
EVEX("vmovdqu8 (%rdi), %zmm0{%k1}") EVEX("vmovdqu16 %zmm0, (%rdi){%k1}") EVEX("kmovw %k1, (%rdi)")
EVEX("vpaddq (%rdi), %zmm0, %zmm0{%k1}") EVEX("vpmovdb %zmm0, (%rdi){%k1}")
EVEX("vpermd (%rdi), %zmm0, %zmm0{%k1}") EVEX("vpcompressd %zmm0, (%rdi){%k1}")
EVEX("vpexpandq (%rdi), %zmm0{%k1}") EVEX("vmovss (%rdi), %xmm0{%k1}")
EVEX("vpcmpeqb (%rdi), %ymm0, %k2{%k1}") EVEX("vpmovzxwd (%rdi), %zmm0{%k1}")
EVEX("vfmadd213ps (%rdi), %zmm0, %zmm0{%k1}") EVEX("vandps (%rdi){1to16}, %zmm0, %zmm0{%k1}")
EVEX(INDICES "vpscatterdd %ymm0, (%rdi, %ymm2, 4){%k1}") EVEX(INDICES "vpgatherdq (%rdi, %ymm2, 8), %zmm0{%k1}")

static sigjmp_buf after_fault;
static void on_fault(int number) { (void)number; siglongjmp(after_fault, 1); }

static int faults(const struct form *form, char *pointer) {
    if (sigsetjmp(after_fault, 0)) return 1;
    form->run(pointer, pointer);
    return 0;
}

static int agrees(const struct form *form, int forbidden) {
    for (char *edge = ARENA + PART; edge <= ARENA + 2 * PART; edge += PART)
        for (int step = -130; step <= 130; step++) {
            int faulted = faults(form, edge + step * form->alignment);
            if (faulted == !!(ask() & forbidden)) continue;
            printf("%s: faulted=%d at step %d, forbidden=%d\n", form->text, faulted, step, forbidden);
            return 0;
        }
    return 1;
}

int main(void) {
    static char stack[1 << 17];
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER};
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
    CHECK(mmap(ARENA, 3 * PART, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == ARENA);
    int level = __builtin_cpu_supports("avx512bw") ? AVX512 : __builtin_cpu_supports("avx2") ? AVX2 : BASE;
    int all_agree = 1;
    for (int forbidden = TOUCHED; forbidden <= WRITTEN; forbidden++) {
        int protection = forbidden == TOUCHED ? PROT_NONE : PROT_READ;
        CHECK(mprotect(ARENA, PART, protection) == 0 && mprotect(ARENA + 2 * PART, PART, protection) == 0);
        for (struct form *form = __start_forms; form < __stop_forms; form++)
            if (form->level <= level) all_agree &= agrees(form, forbidden);
    }
    return all_agree ? ok() : 1;
}
