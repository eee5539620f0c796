//! Random programs and analysis routines, in assembly.

use fastrand::Rng;

pub const ROUTINES: usize = 24;
pub const STATE_WORDS: usize = 16;

/// A register's names, from the widest.
type Names = [&'static str; 4];

#[rustfmt::skip]
const REGISTERS: [Names; 15] = [
    ["rax", "eax", "ax", "al"], ["rcx", "ecx", "cx", "cl"], ["rdx", "edx", "dx", "dl"],
    ["rsi", "esi", "si", "sil"], ["r8", "r8d", "r8w", "r8b"], ["r9", "r9d", "r9w", "r9b"],
    ["rbx", "ebx", "bx", "bl"], ["rbp", "ebp", "bp", "bpl"], ["r12", "r12d", "r12w", "r12b"],
    ["r10", "r10d", "r10w", "r10b"], ["r11", "r11d", "r11w", "r11b"], ["r13", "r13d", "r13w", "r13b"],
    ["r14", "r14d", "r14w", "r14b"], ["r15", "r15d", "r15w", "r15b"], ["rdi", "edi", "di", "dil"],
];
const CONDITIONS: [&str; 12] = ["o", "b", "ae", "e", "ne", "be", "a", "s", "p", "l", "ge", "g"];

struct Writer {
    random: Rng,
    lines: Vec<String>,
    /// Those that have values, and may be changed. RAX, RCX and RDX are always among them.
    registers: &'static [Names],
    /// Where [`STATE_WORDS`] of memory lie.
    memory: &'static str,
    /// What is inserted now and then, besides the common statements.
    extras: Vec<&'static str>,
}

impl Writer {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    fn put(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn statements(&mut self, most: usize, depth: u32) {
        (0..self.random.usize(1..=most)).for_each(|_| self.statement(depth));
    }

    /// Every flag that it reads, it has defined.
    fn statement(&mut self, depth: u32) {
        let [a, b] = [(); 2].map(|()| self.pick(self.registers));
        let (width, number) = (self.pick(&[0, 0, 0, 1, 1, 2, 3]), self.random.i8(..));
        let (x, y, a8, [a, a32, ..], [b, b32, b16, b8]) = (a[width], b[width], a[3], a, b);
        let operation = self.pick(&["add", "sub", "xor", "and", "or", "mov", "add", "xor"]);
        let shift = self.pick(&["shl", "shr", "sar", "rol", "ror"]);
        let (condition, base) = (self.pick(&CONDITIONS), self.memory);
        let word = format!("[{base} + {}]", 8 * self.random.usize(..STATE_WORDS));
        let comparison = match self.random.u8(..4) {
            0 => format!("cmp {x}, {y}"),
            1 => format!("test {x}, {number}"),
            2 => format!("cmp {x}, {word}"),
            _ => format!("sub {x}, {number}"),
        };
        let between = self.pick(&["", "", "lea rdx, [rdx + rax + 3]", "not rax", "xchg rax, rcx"]);
        let comparison = format!("{comparison}; {between}");
        let line = match self.random.u8(..if depth == 0 { 20 } else { 25 }) {
            0..=2 => format!("{operation} {x}, {y}"),
            3 | 4 => format!("{operation} {x}, {number}"),
            5 => format!("{operation} {x}, {word}"),
            6 => format!("{operation} {word}, {x}"),
            7 => format!("add qword ptr {word}, {number}"),
            8 => format!("{shift} {x}, {}", number & 15),
            9 => format!("{shift} {x}, cl"),
            10 => format!("lea {a}, [{b} + {a} * 4 + {number}]"),
            11 => format!("mov {a}, {}", self.random.u64(..)),
            12 => format!("{} {x}", self.pick(&["neg", "not", "inc", "dec", "mul", "imul"])),
            13 => format!("{} {a32}, {}", self.pick(&["movzx", "movsx"]), self.pick(&[b16, b8])),
            14 => format!("{comparison}; set{condition} {a8}"),
            15 => format!("{comparison}; cmov{condition} {a}, {b}"),
            16 => format!("{comparison}; {} {x}, {y}", self.pick(&["adc", "sbb"])),
            17 => format!("and {b32}, {}; add [{base} + 8 * {b}], {a}", STATE_WORDS - 1),
            18 => {
                self.pick(&["add ah, dl", "cqo", "bswap rax", "imul rdx, rax, 77", "cdqe"]).into()
            }
            19 => self.pick(&self.extras.clone()).into(),
            20 => return self.around(format!("push {a}"), format!("pop {b}"), depth),
            21 => {
                let operation = self.pick(&["add", "and", "xor", "imul", "sub"]);
                let (target, source) = self.pick(&[(a, b), (a32, b32), (a, word.as_str())]);
                let constant = self.pick(&[0, 1, -3, 64, number.into(), i32::MAX]);
                match self.random.u8(..4) {
                    0 => format!("mov {a}, {constant}; {operation} {target}, {source}"),
                    1 => format!("mov {b}, {constant}; {operation} {target}, {source}"),
                    2 => {
                        format!("mov rcx, {constant}; cmp {a}, {b}; {shift} {target}, cl; setb al")
                    }
                    _ => format!(
                        "mov {a}, {constant}; lea {b}, [{} + {number}]",
                        self.pick(&[&format!("{a} + {b}"), &format!("{b} + 4 * {a}")])
                    ),
                }
            }
            _ => {
                let label = format!(".L{}", self.lines.len());
                let branch = format!("{comparison}; j{condition} {label}");
                return self.around(branch, format!("{label}:"), depth);
            }
        };
        self.put(line);
    }

    fn around(&mut self, first: String, last: String, depth: u32) {
        self.put(first);
        self.statements(4, depth - 1);
        self.put(last);
    }

    fn new(seed: u64, memory: &'static str, extras: &[&'static str]) -> Self {
        let lines = vec![".intel_syntax noprefix; .section .note.GNU-stack; .text".into()];
        let (random, extras) = (Rng::with_seed(seed), extras.to_vec());
        Self { random, lines, registers: &REGISTERS, memory, extras }
    }

    fn finish(self) -> String {
        self.lines.join("\n") + "\n"
    }
}

/// A program that runs a random loop, and writes out all its registers and memory.
pub fn program(seed: u64) -> String {
    let extras = [
        "call leaf",
        "call [pointer]",
        "pushf; pop rcx",
        "lahf",
        "movq xmm1, rax; paddq xmm0, xmm1; pshufd xmm0, xmm0, 0x39",
        "cvtsi2sd xmm2, rdx; addsd xmm3, xmm2",
        "std; add rax, rdx; cld",
    ];
    let mut writer = Writer::new(seed, "memory", &extras);
    writer.put(".globl _start; _start: lea rsp, [memory]");
    for [register, ..] in REGISTERS {
        let value = writer.random.u64(..);
        writer.put(format!("mov {register}, {value}"));
    }
    writer.put("again:");
    (0..60).for_each(|_| writer.statement(2));
    writer.put("dec qword ptr [rounds]; jnz again; pushf");
    REGISTERS.iter().for_each(|[register, ..]| writer.put(format!("push {register}")));
    (0..4).for_each(|it| writer.put(format!("sub rsp, 16; movups [rsp], xmm{it}")));
    writer.put("mov eax, 1; mov edi, 1; mov rsi, rsp; lea rdx, [end]; sub rdx, rsp; syscall");
    writer.put("mov eax, 60; xor edi, edi; syscall");
    writer.extras.drain(..2);
    writer.put("leaf:");
    writer.statements(6, 1);
    writer.put("ret; .data; rounds: .quad 200; pointer: .quad leaf; .zero 4096");
    writer.put(format!("memory: .zero {}; end:", 8 * STATE_WORDS));
    writer.finish()
}

/// A library of `routine0` and so on. Each takes the state and three words, and returns a word.
pub fn routines(seed: u64) -> String {
    let extras = [
        "call helper",
        "mov [rsp - 8], rax; xor edx, [rsp - 6]",
        "movq xmm0, rax; movq xmm1, rdx; paddq xmm0, xmm1; movq rcx, xmm0",
        "cvtsi2sd xmm3, eax; mulsd xmm3, xmm3; cvttsd2si rdx, xmm3",
        "and ecx, 3; lea rdx, [rip + table]; mov rdx, [rdx + 8 * rcx]",
        "test cl, 1; jnz 1f; cvtsi2sd xmm1, eax; addsd xmm1, xmm1; cvttsd2si rdx, xmm1; 1:",
        "and ecx, 3; add rcx, [rip + zero]; lea rdx, [rip + table]; lea rdx, [rdx + 8 * rcx]; mov rdx, [rdx]",
        "and ecx, 3; 1: add rax, rdx; rol rdx, 5; dec ecx; jns 1b",
        "or ecx, 1; xor edx, edx; div rcx",
        // These two need a full call, which must start in the routine's exact state.
        "test al, 3; jnz 1f; push rax; fild qword ptr [rsp]; fistp qword ptr [rsp]; pop rdx; 1:",
        "test dl, 1; jnz 1f; mov rcx, fs:0; sub rcx, [rcx]; 1:",
    ];
    let mut writer = Writer::new(seed, "rdi", &extras);
    for number in 0..ROUTINES {
        writer.put(format!(".globl routine{number}; routine{number}:"));
        if number % 4 == 0 {
            let (word, amount) = (writer.random.usize(..STATE_WORDS), writer.random.i32(..));
            writer.put(format!("add qword ptr [rdi + 8 * {word}], {amount}; mov rax, rsi; ret"));
            continue;
        } else if number % 4 == 1 && seed.is_multiple_of(3) {
            // Short ones keep the address of their data in a register from one call to the next.
            writer.put("xor rsi, [rip + mixed]; rol rsi, 9; mov [rip + mixed], rsi; mov rax, rsi");
            writer.put("test dl, 1; jnz 1f; ret; 1: add [rdi], rax; ret");
            continue;
        }
        writer.registers = &REGISTERS[..writer.pick(&[4, 4, 6, 9])];
        let saved = writer.registers.get(6..).unwrap_or_default();
        saved.iter().for_each(|[register, ..]| writer.put(format!("push {register}")));
        writer.put("lea rax, [rsi + rdx]");
        for [register, ..] in &writer.registers[4..] {
            let source = writer.pick(&["rsi", "rdx", "rcx", "5"]);
            writer.put(format!("mov {register}, {source}"));
        }
        let most = writer.pick(&[2, 6, 16]);
        writer.statements(most, 2);
        let kept = writer.pick(writer.registers)[0];
        writer.put(format!("rol qword ptr [rdi], 7; add [rdi], {kept}"));
        saved.iter().rev().for_each(|[register, ..]| writer.put(format!("pop {register}")));
        writer.put("ret");
    }
    writer.put(".data; zero: .quad 0; mixed: .quad 0; .text");
    writer.put(
        "helper: imul rax, rdx; inc rax; ret; .section .rodata; table: .quad 3, -5, 7, 1 << 40",
    );
    writer.finish()
}
