//! Pintools, built with a kit that `cotter kit` has written.
//!
//! Each tool in `tests/pintools` has pairs of lines: `// run:` is a command line for `pin`, and
//! `// prints:` has the lines of its output, with ` / ` between them and `*` for any text. A
//! `// libraries:` line has more for the linker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cotter_testkit::{Background, Finished, assert_in_order, gdb, in_repository, paths_in, run};
use tempfile::TempDir;

const COTTER: &str = env!("CARGO_BIN_EXE_cotter");
const TOOLS: &str = "source/tools/MyPinTool";
const STRICT: &str = "TOOL_OPT_CXX=-O2 -std=c++11 -Wextra -Werror";

struct Kit(TempDir);

impl Kit {
    fn new() -> Self {
        let kit = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        kit.succeed(".", COTTER, &["kit", "."]);
        kit
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn run(&self, folder: &str, program: impl AsRef<Path>, arguments: &[&str]) -> Finished {
        run(Command::new(program.as_ref()).args(arguments).current_dir(self.path(folder))).unwrap()
    }

    fn succeed(&self, folder: &str, program: impl AsRef<Path>, arguments: &[&str]) -> Finished {
        let done = self.run(folder, program, arguments);
        assert!(done.status.success(), "{arguments:?}: {}{}", done.stdout_text(), done.stderr);
        done
    }

    fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }
}

fn matches(text: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return text == pattern };
    let ends =
        |text: &str| (0..=text.len()).any(|at| text.get(at..).is_some_and(|it| matches(it, rest)));
    text.strip_prefix(start).is_some_and(ends)
}

/// A kit with the test tools' sources and their program in `TOOLS`.
fn kit_with_tools() -> Kit {
    let kit = Kit::new();
    for source in paths_in(&in_repository("tests/pintools")).unwrap() {
        fs::copy(&source, kit.path(TOOLS).join(source.file_name().unwrap())).unwrap();
    }
    kit.succeed(TOOLS, "make", &["obj-intel64/program.exe"]);
    kit
}

fn check_tool(kit: &Kit, name: &str, settings: &[&str]) {
    let (tool, text) = (format!("obj-intel64/{name}.so"), kit.read(&format!("{TOOLS}/{name}.cpp")));
    let after = |mark| text.lines().filter_map(move |line: &str| line.strip_prefix(mark));
    let libraries =
        after("// libraries: ").map(|it| format!("TOOL_LIBS=-lpin -pthread {it}")).next();
    kit.succeed(TOOLS, "make", &[&[&*tool], settings, libraries.as_deref().as_slice()].concat());
    assert!(after("// run: ").count() > 0, "{tool} is never run");
    for (line, expected) in after("// run: ").zip(after("// prints: ")) {
        let line =
            line.replace("TOOL", &format!("-t {tool}")).replace("--", "-- obj-intel64/program.exe");
        let called = (!line.contains("check_inline")).then(|| format!("-inline 0 {line}"));
        for line in called.into_iter().chain([line]) {
            let done = kit.run(TOOLS, kit.path("pin"), &line.split(' ').collect::<Vec<_>>());
            let printed = done.stdout_text().lines().collect::<Vec<_>>().join(" / ");
            assert!(matches(&printed, expected), "{line}\n{printed}\n{expected}\n{}", done.stderr);
        }
    }
}

#[test]
fn each_test_tool_prints_what_it_says() {
    let (kit, sources) = (&kit_with_tools(), paths_in(&in_repository("tests/pintools")).unwrap());
    let tools = sources.iter().filter(|path| path.extension().is_some_and(|it| it == "cpp"));
    let names: Vec<_> = tools.map(|path| path.file_stem().unwrap().to_str().unwrap()).collect();
    std::thread::scope(|scope| {
        for half in names.chunks(names.len().div_ceil(2)) {
            scope.spawn(move || half.iter().for_each(|name| check_tool(kit, name, &[STRICT])));
        }
    });
}

#[test]
fn both_compilers_work_with_each_standard() {
    let kit = kit_with_tools();
    let flags = |year| format!("TOOL_OPT_CXX=-O2 -std=c++{year} -Wextra -Werror");
    for (compiler, year, tool) in [
        ("clang++", 11, "replacement"),
        ("clang++", 14, "following"),
        ("clang++", 17, "inlining"),
        ("clang++", 20, "threads"),
        ("g++", 14, "contexts"),
        ("g++", 17, "buffers"),
        ("g++", 20, "arguments"),
    ] {
        check_tool(&kit, tool, &[&format!("CXX={compiler}"), &flags(year)]);
    }
}

#[test]
fn gdb_breaks_in_a_paused_tool() {
    let kit = Kit::new();
    kit.succeed(TOOLS, "make", &["DEBUG=1", "obj-intel64/MyPinTool.so"]);
    // As GDB's own child, it can be attached to wherever ptrace is restricted.
    let script = "python import subprocess
python pin = subprocess.Popen('../../../pin -pause_tool 3 -t obj-intel64/MyPinTool.so -- true'.split(), stdout=subprocess.PIPE)
python gdb.execute('attach ' + pin.stdout.readline().split()[-1].decode())
break CountCall
continue
kill
";
    fs::write(kit.path(TOOLS).join("script"), script).unwrap();
    let done = kit.succeed(TOOLS, "gdb", &["-nx", "-batch", "-x", "script"]);
    let shown = done.stdout_text();
    assert!(shown.contains("static VOID CountCall() { calls++; }"), "{shown}");
}

#[test]
fn a_tool_attaches_and_works_with_gdb() {
    let kit = kit_with_tools();
    kit.succeed(TOOLS, "make", &["obj-intel64/debugging.so"]);
    let start = |line: &str| {
        Background::start(Command::new("env").args(line.split(' ')).current_dir(kit.path(TOOLS)))
            .unwrap()
    };

    let server = start(
        "../../../pin -appdebug -t obj-intel64/debugging.so -- obj-intel64/program.exe patient",
    );
    let said = gdb(
        &server,
        "continue; monitor double; maintenance flush register-cache; print $rdi; continue",
    )
    .and_then(Background::finish)
    .unwrap();
    assert_in_order(
        &said.all_output(),
        &["$1 = 14", "(Remote target) exited normally", "Stopped by the tool", "Doubled"],
    );
    assert!(server.finish().unwrap().stdout_text().ends_with("\n14\n"));

    let target = start("obj-intel64/program.exe patient loudly");
    target.await_line("ready").unwrap();
    let attach = |tool: &str| {
        start(&format!("../../../pin -pid {} -t {tool}", target.pid())).finish().unwrap()
    };
    assert!(attach("missing.so").stdout_text().contains("Unable to resolve tool path"));
    assert!(attach("obj-intel64/debugging.so -bad").stdout_text().contains("has returned 2"));
    attach("obj-intel64/debugging.so").succeeded().unwrap();
    assert!(target.finish().unwrap().stdout_text().ends_with("\n7\n"));
}

#[test]
fn the_loaders_variables_reach_only_the_program() {
    let kit = Kit::new();
    let source = "#include \"pin.H\"\nint main(int count, char** words) { PIN_Init(count, words);\n\
        cout << !getenv(\"LD_BIND_NOW\") << endl; PIN_StartProgram(); }";
    fs::write(kit.path(TOOLS).join("clean.cpp"), source).unwrap();
    kit.succeed(TOOLS, "make", &["obj-intel64/clean.so"]);
    let line = "LD_BIND_NOW=2 ../../../pin -t obj-intel64/clean.so -- printenv LD_BIND_NOW";
    assert_eq!(
        kit.succeed(TOOLS, "env", &line.split(' ').collect::<Vec<_>>()).stdout_text(),
        "1\n2\n"
    );
}

#[test]
fn an_image_can_lie_between_the_programs_regions() {
    let kit = Kit::new();
    let program = r#"#include <fcntl.h>
        #include <sys/mman.h>
        #include <unistd.h>
        __attribute__((section(".far"))) int far = 1;
        int main(void) {
            int file = open("library.so", O_RDONLY);
            mmap((void *)0x20000000, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
            return close(file);
        }"#;
    let tool = r#"#include "pin.H"
        static VOID Loaded(IMG image, VOID*) {
            if (IMG_HighAddress(image) < 0x30000000)
                cout << hex << IMG_LowAddress(image) << " " << IMG_NumRegions(image) << endl;
        }
        int main(int count, char** words) {
            PIN_Init(count, words);
            IMG_AddInstrumentFunction(Loaded, 0);
            PIN_StartProgram();
        }"#;
    fs::write(kit.path(TOOLS).join("split.c"), program).unwrap();
    fs::write(kit.path(TOOLS).join("regions.cpp"), tool).unwrap();
    for line in [
        "-no-pie -Wl,--section-start=.far=0x30000000 split.c -o split",
        "-shared -fPIC -Wl,-z,noseparate-code split.c -o library.so",
    ] {
        kit.succeed(TOOLS, "gcc", &line.split(' ').collect::<Vec<_>>());
    }
    kit.succeed(TOOLS, "make", &["obj-intel64/regions.so"]);
    let done =
        kit.succeed(TOOLS, kit.path("pin"), &["-t", "obj-intel64/regions.so", "--", "./split"]);
    assert_eq!(done.stdout_text(), "400000 2\n20000000 1\n");
}

#[test]
fn the_examples_build_and_agree_on_a_count() {
    let kit = Kit::new();
    let source = in_repository("tests/counts/loop.S");
    kit.succeed(
        ".",
        "gcc",
        &["-nostdlib", "-static", "-DROUNDS=1000", "-o", "loop", source.to_str().unwrap()],
    );
    let counted = kit
        .succeed(".", COTTER, &["icount", "--rep-iterations", "--format", "json", "./loop"])
        .stderr;
    let count = serde_json::from_str::<serde_json::Value>(&counted).unwrap()["instructions"]
        .as_u64()
        .unwrap();
    for folder in ["ManualExamples", "SimpleExamples", "MyPinTool"] {
        let folder = format!("source/tools/{folder}");
        let sources = paths_in(&kit.path(&folder)).unwrap().into_iter();
        for source in sources.filter(|path| path.extension().is_some_and(|it| it == "cpp")) {
            let name = source.file_stem().unwrap().to_str().unwrap();
            kit.succeed(&folder, "make", &[&format!("{name}.test"), STRICT]);
            let done = kit.succeed(
                ".",
                kit.path("pin"),
                &["-t", &format!("{folder}/obj-intel64/{name}.so"), "--", "./loop"],
            );
            match name {
                "icount" => assert_eq!(done.stderr, format!("Count {count}\n")),
                "inscount0" | "inscount1" | "inscount2" => {
                    assert_eq!(kit.read("inscount.out"), format!("Count {count}\n"))
                }
                "itrace" => assert_eq!(kit.read("itrace.out").lines().count() as u64, count + 1),
                "opcodemix" => assert!(kit.read("opcodemix.out").ends_with(&format!(" {count}\n"))),
                _ => {}
            }
        }
    }
}

#[test]
fn other_builds_work() {
    let kit = Kit::new();
    let by_hand = "-std=c++20 -fPIC -Isource/include/pin -Iextras/xed-intel64/include/xed -shared \
        -Wl,--version-script=source/include/pin/pintool.ver intel64/runtime/pincrt/crtbeginS.o \
        source/tools/MyPinTool/MyPinTool.cpp -o hand.so -Lintel64/runtime/pincrt -Lintel64/lib \
        -Lintel64/lib-ext -Lextras/xed-intel64/lib -lpin -lxed intel64/runtime/pincrt/crtendS.o \
        -lpindwarf -ldwarf -ldl-dynamic -nostdlib -lc++ -lc++abi -lm-dynamic -lc-dynamic -lunwind-dynamic";
    kit.succeed(".", "g++", &by_hand.split(' ').collect::<Vec<_>>());
    let project = "cmake_minimum_required(VERSION 3.13)\nproject(Tool CXX)\nfind_package(Pin REQUIRED)\n\
        add_pintool(made source/tools/MyPinTool/MyPinTool.cpp)\n";
    fs::write(kit.path("CMakeLists.txt"), project).unwrap();
    kit.succeed(
        ".",
        "cmake",
        &["-B", "build", &format!("-DCMAKE_PREFIX_PATH={}", kit.path(".").display())],
    );
    kit.succeed(".", "cmake", &["--build", "build"]);
    for tool in ["hand.so", "build/made.so"] {
        kit.succeed(".", COTTER, &["pin", "-t", tool, "--", "true"]);
        assert!(kit.read("MyPinTool.out").ends_with(" calls on 1 threads\n"));
        fs::remove_file(kit.path("MyPinTool.out")).unwrap();
    }

    let (folder, alone) = ("source/tools/MyPinTool", "obj-intel64/alone.exe");
    let source =
        "#include \"pin.H\"\nint main(int, char** argv) { cout << IMG_Name(IMG_Open(argv[1])); }";
    fs::write(kit.path(folder).join("alone.cpp"), source).unwrap();
    kit.succeed(folder, "make", &["SA_TOOL_ROOTS=alone", alone]);
    assert_eq!(kit.succeed(folder, kit.path(folder).join(alone), &[alone]).stdout_text(), alone);
}

#[test]
fn tools_from_other_kits_are_told_to_rebuild() {
    let kit = Kit::new();
    for source in
        ["int ClientIntC;", "int cotter_init_0(void); int main(void) { return cotter_init_0(); }"]
    {
        fs::write(kit.path("old.c"), source).unwrap();
        kit.succeed(".", "gcc", &["-shared", "-fPIC", "-o", "old.so", "old.c"]);
        let done = kit.run(".", kit.path("pin"), &["-t", "old.so", "--", "true"]);
        assert!(!done.status.success() && done.stdout_text().contains("rebuild it"), "{done:?}");
    }
}

#[test]
fn a_kit_never_overwrites() {
    let (kit, edited) = (Kit::new(), "source/tools/MyPinTool/MyPinTool.cpp");
    kit.succeed(".", COTTER, &["kit", "."]);
    fs::write(kit.path(edited), "mine").unwrap();
    let done = kit.run(".", COTTER, &["kit", "."]);
    assert!(!done.status.success() && done.stderr.contains(edited), "{done:?}");
    assert_eq!(kit.read(edited), "mine");
}

#[test]
fn every_declared_function_exists_and_every_gap_is_documented() {
    let kit = Kit::new();
    let headers = paths_in(&kit.path("source/include/pin/gen")).unwrap();
    let headers: String = headers.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let blocks =
        headers.split("extern \"C\" {").skip(1).filter_map(|block| block.split('}').next());
    let words = blocks
        .flat_map(|block| block.split('('))
        .filter_map(|it| it.rsplit([' ', '*', '\n']).next());
    let names: Vec<_> =
        words.filter(|name| name.contains('_')).map(|name| format!("(void*){name},")).collect();
    assert!(names.len() > 300);
    let source = format!(
        "#include \"pin.H\"\nvoid* volatile all[] = {{{}}};\nint main() {{ return !all[0]; }}",
        names.concat()
    );
    fs::write(kit.path("source/tools/MyPinTool/all.cpp"), source).unwrap();
    kit.succeed("source/tools/MyPinTool", "make", &["obj-intel64/all.so"]);
    kit.succeed(
        "source/tools/MyPinTool",
        kit.path("pin"),
        &["-t", "obj-intel64/all.so", "--", "true"],
    );

    let page = fs::read_to_string(in_repository("docs/pin-compatibility.md")).unwrap();
    let section =
        page.split("\n## ").find(|it| it.starts_with("Functions that are missing")).unwrap();
    let mut listed: Vec<_> = section.split('`').skip(1).step_by(2).collect();
    let arguments = |mark, index| {
        headers
            .lines()
            .filter_map(move |line: &str| line.strip_prefix(mark)?.split(", ").nth(index))
    };
    let mut gaps: Vec<_> = arguments("COTTER_UNSUPPORTED(", 2).collect();
    listed.sort_unstable();
    gaps.sort_unstable();
    assert_eq!(listed, gaps);
}

#[test]
fn each_width_has_its_tool() {
    let kit = Kit::new();
    for file in ["pin_widths/program.c", "pin_widths/tool.cpp", "pintools/common.h"] {
        let source = in_repository(&format!("tests/{file}"));
        fs::copy(&source, kit.path(TOOLS).join(source.file_name().unwrap())).unwrap();
    }
    for target in ["intel64", "ia32"] {
        let [tool, program] = ["tool.so", "program.exe"].map(|it| format!("obj-{target}/{it}"));
        kit.succeed(TOOLS, "make", &[&format!("TARGET={target}"), STRICT, &tool, &program]);
    }
    let pin = |line: &str| kit.run(TOOLS, kit.path("pin"), &line.split(' ').collect::<Vec<_>>());
    let (narrow, wide) =
        ("esp 4 eax 4 18 inst_g0\n-39 -11\n6 9\n", "rsp 8 rax 8 26 inst_g0\n-39 -11\n3 9\n");
    let chain = "-- obj-ia32/program.exe obj-intel64/program.exe obj-ia32/program.exe";
    let done = pin(&format!("-follow_execv -t64 obj-intel64/tool.so -t obj-ia32/tool.so {chain}"));
    assert_eq!(done.stdout_text(), [narrow, wide, narrow].concat(), "{}", done.stderr);

    let done = pin(&format!("-follow_execv -t obj-ia32/tool.so {chain}"));
    assert_in_order(&done.stdout_text(), &[narrow, "runs natively", "3 -10\n3 -10\n"]);
    let done = pin("-t obj-intel64/tool.so -- obj-ia32/program.exe");
    assert!(!done.status.success() && done.all_output().contains("TARGET=ia32"), "{done:?}");
}
