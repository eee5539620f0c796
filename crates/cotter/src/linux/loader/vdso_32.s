// The vDSO of a 32-bit program: a whole ELF file. Each subsection gathers one of its sections.

.set .Lsymbols, 1
.set .Lnames, 2
.set .Lchains, 3
.set .Lversions, 4
.set .Lframe_index, 5
.set .Lframes, 6
.set .Lcode, 7
.set .Lend, 8
.set .Lcount, 1

.macro vdso_offset label
    .long \label - cotter_vdso_32
.endm

// A function's symbol, and the start of its unwinding rules and of its code.
.macro vdso_function name, version, common=.Lplain_frame, lead=0
    .subsection .Lnames
.Lname\@: .asciz "\name"
    .subsection .Lsymbols
    .long .Lname\@ - .Ldynstr
    vdso_offset cotter_vdso\name
    .long .Lend\name - cotter_vdso\name
    .byte 0x12, 0                       // STB_GLOBAL, STT_FUNC
    .short 9                            // .text
    .subsection .Lchains
    .long .Lcount - 1
    .set .Lcount, .Lcount + 1
    .subsection .Lversions
    .short \version
    .subsection .Lframe_index
    .long cotter_vdso\name - \lead - .Leh_frame_hdr, .Lframe\@ - .Leh_frame_hdr
    .subsection .Lframes
.Lframe\@: .long .Lframe_end\name - .Lframe\@ - 4, .Lframe\@ + 4 - \common
    .long cotter_vdso\name - \lead - .
    .long .Lend\name - cotter_vdso\name + \lead
    .byte 0
    .subsection .Lcode
    .balign 16, 0x90
    .fill \lead, 1, 0x90
    .globl cotter_vdso\name
    .hidden cotter_vdso\name
cotter_vdso\name:
.endm

.macro vdso_end name
    .subsection .Lcode
.Lend\name:
    .subsection .Lframes
    .balign 4, 0
.Lframe_end\name:
.endm

// A function that makes a system call with its first two arguments.
.macro vdso_wrapper name, number
    vdso_function \name, 2
    mov edx, ebx
    mov ebx, [esp + 4]
    mov ecx, [esp + 8]
    mov eax, \number
    int 0x80
    mov ebx, edx
    ret
    .subsection .Lframes
    .byte 0x40 + 2, 0x09, 3, 2          // After two bytes, EBX is in EDX.
    vdso_end \name
.endm

// DW_OP_breg4, with a distance of two bytes.
.macro vdso_above_esp distance
    .byte 0x74, ((\distance) & 0x7f) | 0x80, (\distance) >> 7
.endm

// The rules for a `sigcontext` that lies so far above ESP.
.macro vdso_signal_rules distance
    .byte 0x0f, 4                       // DW_CFA_def_cfa_expression
    vdso_above_esp \distance+28
    .byte 0x06                          // DW_OP_deref
    .irp number, 0, 1, 2, 3, 5, 6, 7
    .byte 0x10, \number, 3              // DW_CFA_expression
    vdso_above_esp \distance+44-4*\number
    .endr
    .byte 0x10, 8, 3
    vdso_above_esp \distance+56
.endm

.macro vdso_common_frame label, augmentation
\label: .long \label\()_end - \label - 4, 0
    .byte 1
    .asciz "\augmentation"
    .byte 1, 0x7c, 8, 1, 0x1b           // Alignments 1 and -4, EIP, and relative addresses.
    .byte 0x0c, 4, 4, 0x80 + 8, 1       // The return address is on top of the stack.
    .balign 4, 0
\label\()_end:
.endm

.macro vdso_version index, flags, hash, name, next=28
    .short 1, \flags, \index, 1
    .long \hash, 20, \next, \name - .Ldynstr, 0
.endm

.macro vdso_segment type, start, end, flags, alignment
    .long \type
    .rept 3
    vdso_offset \start
    .endr
    .long \end - \start, \end - \start, \flags, \alignment
.endm

.macro vdso_section name, type, flags, link=0, info=0, entry_size=0
    .subsection .Lend + 1
.Lsection\@: .asciz ".\name"
    .subsection .Lend
    .long .Lsection\@ - .Lshstrtab, \type, \flags
    .long (.L\name - cotter_vdso_32) * ((\flags >> 1) & 1), .L\name - cotter_vdso_32
    .long .L\name\()_end - .L\name, \link, \info, 1, \entry_size
.endm

.pushsection .rodata.cotter_vdso_32, "a"
.code32
.balign 16
.globl cotter_vdso_32, cotter_vdso_32_end
.hidden cotter_vdso_32, cotter_vdso_32_end
cotter_vdso_32:
    .ascii "\177ELF\1\1\1"
    .fill 9
    .short 3, 3                         // ET_DYN, EM_386
    .long 1
    vdso_offset cotter_vdso__kernel_vsyscall
    .long 52
    vdso_offset .Lsections
    .long 0
    .short 52, 32, 3, 40, 11, 10
    vdso_segment 1, cotter_vdso_32, .Ltext_end, 5, 4096
    vdso_segment 2, .Ldynamic, .Ldynamic_end, 4, 4
    vdso_segment 0x6474e550, .Leh_frame_hdr, .Leh_frame_hdr_end, 4, 4

.Ldynamic:
    .long 14, .Lsoname - .Ldynstr                           // DT_SONAME
    .long 4, .Lhash - cotter_vdso_32                        // DT_HASH
    .long 5, .Ldynstr - cotter_vdso_32                      // DT_STRTAB
    .long 6, .Ldynsym - cotter_vdso_32                      // DT_SYMTAB
    .long 10, .Ldynstr_end - .Ldynstr, 11, 16               // DT_STRSZ, DT_SYMENT
    .long 0x6ffffffc, .Lgnu.version_d - cotter_vdso_32      // DT_VERDEF
    .long 0x6ffffffd, 3                                     // DT_VERDEFNUM
    .long 0x6ffffff0, .Lgnu.version - cotter_vdso_32, 0, 0  // DT_VERSYM
.Ldynamic_end:
.Lgnu.version_d:
    vdso_version 1, 1, 0x0fcef091, .Lsoname
    vdso_version 2, 0, 0x03ae75f6, .Llinux_2_6
    vdso_version 3, 0, 0x03ae75f5, .Llinux_2_5, 0
.Lgnu.version_d_end:

.subsection .Lsymbols
.Ldynsym: .fill 16
.subsection .Lnames
.Ldynsym_end:
.Ldynstr: .byte 0
.Lsoname: .asciz "linux-gate.so.1"
.Llinux_2_6: .asciz "LINUX_2.6"
.Llinux_2_5: .asciz "LINUX_2.5"
.subsection .Lchains
.Ldynstr_end:
    .balign 4
// One bucket, whose chain leads from the last symbol to the first.
.Lhash: .long 1, (.Ldynsym_end - .Ldynsym) / 16, (.Ldynsym_end - .Ldynsym) / 16 - 1, 0
.subsection .Lversions
.Lhash_end:
.Lgnu.version: .short 0
.subsection .Lframe_index
.Lgnu.version_end:
    .balign 4
.Leh_frame_hdr: .byte 1, 0x1b, 0x03, 0x3b
    .long .Leh_frame - .
    .long (.Ldynsym_end - .Ldynsym) / 16 - 1
.subsection .Lframes
.Leh_frame_hdr_end:
.Leh_frame:
    vdso_common_frame .Lplain_frame, zR
    vdso_common_frame .Lsignal_frame, zRS
.subsection .Lcode
    .long 0
.Leh_frame_end:
    .balign 16
.Ltext:

vdso_function __kernel_vsyscall, 3
    int 0x80
    ret
vdso_end __kernel_vsyscall

// An unwinder looks for the rules of the byte before a return address.
vdso_function __kernel_sigreturn, 3, .Lsignal_frame, 1
    pop eax
    mov eax, 119
    int 0x80
    .subsection .Lframes
    vdso_signal_rules 4
    .byte 0x40 + 2
    vdso_signal_rules 0
vdso_end __kernel_sigreturn

vdso_function __kernel_rt_sigreturn, 3, .Lsignal_frame, 1
    mov eax, 173
    int 0x80
    .subsection .Lframes
    vdso_signal_rules 160
vdso_end __kernel_rt_sigreturn

vdso_wrapper __vdso_clock_gettime, 265
vdso_wrapper __vdso_clock_gettime64, 403
vdso_wrapper __vdso_gettimeofday, 78
vdso_wrapper __vdso_time, 13
vdso_wrapper __vdso_clock_getres, 266
vdso_wrapper __vdso_getcpu, 318

.subsection .Lend + 1
.Lshstrtab: .byte 0
.subsection .Lend
.Ltext_end:
    .balign 4
.Lsections: .fill 40
    vdso_section dynamic, 6, 2, 4, 0, 8
    vdso_section gnu.version_d, 0x6ffffffd, 2, 4, 3
    vdso_section dynsym, 11, 2, 4, 1, 16
    vdso_section dynstr, 3, 2
    vdso_section hash, 5, 2, 3, 0, 4
    vdso_section gnu.version, 0x6fffffff, 2, 3, 0, 2
    vdso_section eh_frame_hdr, 1, 2
    vdso_section eh_frame, 1, 2
    vdso_section text, 1, 6
    vdso_section shstrtab, 3, 0
.subsection .Lend + 1
.Lshstrtab_end:
cotter_vdso_32_end:
.code64
.popsection
