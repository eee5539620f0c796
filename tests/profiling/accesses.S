// A few accesses of each kind, at known addresses.
// build: -nostdlib -static -Wl,-Tdata=0x10000000
    .intel_syntax noprefix
    .globl _start
_start:
    mov esi, offset data
    mov dword ptr [rsi], 7
    add qword ptr [rsi], 1
    lea edi, [rsi + 16]
    mov ecx, 2
    rep movsb
    rep stosb
    jz _start
    jnz 1f
    ud2
1:  xor edi, edi
    mov eax, 60
    nop
    syscall

    .data
data:
    .zero 32
