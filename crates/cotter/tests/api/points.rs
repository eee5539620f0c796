//! Where calls go, in which order, and what they are passed.

use cotter::Gpr::{Rax, Rdi, Rsi, Rsp};
use cotter::{Image, Instruction, ToolRegister, arg, raw};

use crate::support::{AtLoad, Suite, address, listing, note, routine_name};

pub fn add(suite: &mut Suite) {
    let instrument: fn(&Image) = |image| {
        [order, predicates, arguments, edits, control].into_iter().for_each(|part| part(image));
    };
    suite.case(
        "points",
        move || AtLoad(instrument),
        "first, second, third, jz true +6, taken +6, exit, \
         first, second, third, when, jz false +6, after +5, exit, \
         cmov false, cmov true, moved 5, \
         rep false, rep true, store 0 true, rep true, store 2 false, rep true, store 4 false, \
         call 1 7 8, pushed Some(\"call_eight\"), entry 1 7 8 Some(\"call_eight\"), result 8, \
         constants 1 2 3 true 0, syscall 3 999, deleted, resumed 0, resumed 1, resumed 2, resumed 3",
    );
    if is_x86_feature_detected!("avx2") {
        suite.case("elements", || AtLoad(elements), "+28 4, +12 4, +4 4, +0 4, +8 8");
    }
    if is_x86_feature_detected!("avx512bw") {
        suite.case("masks", || AtLoad(masks), "+0 2, +6 4, +62 2, +0 64, +4 4");
    }
}

fn elements(image: &Image) {
    note_accesses(image, 3);
}

fn masks(image: &Image) {
    note_accesses(image, 2);
}

/// Of the instructions from `first` to the return.
fn note_accesses(image: &Image, first: usize) {
    let partial = listing::<AtLoad>(image, "partial");
    partial.entry().call((arg::State, Rdi), |(start, rdi)| *start = rdi);
    for operand in partial
        .instructions()
        .skip(first)
        .take_while(|it| !it.is_return())
        .flat_map(|it| it.memory())
    {
        operand.each_access(|start, access| note!("+{} {}", access.address - *start, access.size));
    }
}

fn at(image: &Image, routine: &str, index: usize, insert: impl FnOnce(Instruction<AtLoad>)) {
    insert(listing(image, routine).instructions().nth(index).unwrap());
}

fn order(image: &Image) {
    let start = address(image, "branch");
    let branch = listing::<AtLoad>(image, "branch");
    branch.entry().call((), |()| note!("second"));
    branch.entry().order(1).when(Rdi, |value| value != 0).call((), |()| note!("when"));
    branch.entry().call((), |()| note!("third"));
    branch.entry().order(-1).call((), |()| note!("first"));
    branch.exits().for_each(|exit| exit.call((), |()| note!("exit")));
    at(image, "branch", 1, |jump| {
        jump.before().call((arg::Taken, arg::Target), move |(taken, target)| {
            note!("jz {taken} +{}", target - start)
        });
        jump.taken().call(arg::Registers, move |it| note!("taken +{}", it.rip() - start));
        jump.after().call(arg::Registers, move |it| note!("after +{}", it.rip() - start));
    });
}

fn predicates(image: &Image) {
    at(image, "choose", 1, |cmov| {
        cmov.before().call(arg::Executing, |moves| note!("cmov {moves}"));
        cmov.before().predicated().call(Rdi, |value| note!("moved {value}"));
    });
    at(image, "fill", 0, |it| it.before().call((arg::State, Rdi), |(start, rdi)| *start = rdi));
    at(image, "fill", 1, |store| {
        store.before().call(arg::Executing, |stores| note!("rep {stores}"));
        let arguments = (arg::State, store.memory().next().unwrap().address(), arg::FirstIteration);
        store.before().call(arguments, |(start, at, first)| note!("store {} {first}", at - *start));
    });
}

fn arguments(image: &Image) {
    at(image, "call_eight", 3, |call| {
        let arguments = (arg::CallArgument(0), arg::CallArgument(6), arg::CallArgument(7));
        call.before().call(arguments, |(a, g, h)| note!("call {a} {g} {h}"));
        call.taken()
            .call(Rsp, |top| note!("pushed {:?}", routine_name(cotter::read_value(top).unwrap())));
    });
    at(image, "eight", 0, |entry| {
        let arguments =
            (arg::Parameter(0), arg::Parameter(6), arg::Parameter(7), arg::ReturnAddress);
        entry
            .before()
            .call(arguments, |(a, g, h, from)| note!("entry {a} {g} {h} {:?}", routine_name(from)));
    });
    at(image, "eight", 1, |it| it.before().call(arg::ReturnValue, |it| note!("result {it}")));
    at(image, "close_it", 1, |call| {
        call.before().call((1u64, 2usize, 3u32, true, arg::ThreadId), |(a, b, c, d, thread)| {
            note!("constants {a} {b} {c} {d} {thread}")
        });
        call.before().call((arg::SystemCallNumber, arg::SystemCallArgument(0)), |(number, fd)| {
            note!("syscall {number} {fd}")
        });
    });
}

fn edits(image: &Image) {
    let register = ToolRegister::claim().unwrap();
    at(image, "edited", 0, |it| {
        it.before().call(arg::Mut(Rdi), |value| *value *= 10);
        it.before().call_into(register, Rsi, |value| value * 10);
        it.after().call_into(Rsi, register, |value| value * 10);
    });
    at(image, "vector", 2, |it| {
        it.before().call(arg::Thread, |thread| {
            let (doubled, flags) = (2 * thread.vector(1)[0], thread.flags());
            thread.set_vector(1, &[doubled]);
            thread.set_flags(flags | 1);
        })
    });

    extern "C" fn add(value: u64, data: &u8) -> u64 {
        value + u64::from(*data)
    }
    let words = [raw::Word::of::<AtLoad>(Rax), raw::Word::data()];
    // SAFETY: the words suit the function.
    let call = |data| unsafe { raw::Call::new(add as *const (), &words) }.with_data(&[data]);
    at(image, "raw", 1, |it| it.before().when_raw(call(0)).call_raw(call(7), Some(Rax.into())));
}

fn control(image: &Image) {
    at(image, "deleted", 1, |it| {
        it.delete();
        it.before().call((), |()| note!("deleted"));
    });
    at(image, "jumped", 0, |it| it.after().jump(address(image, "two")));
    at(image, "jumped_through", 0, |it| it.before().jump_through(Rdi));
    at(image, "resumed", 0, |it| {
        it.before().call(arg::Thread, |thread| {
            note!("resumed {}", thread[Rdi]);
            let mut next = (**thread).clone();
            next[Rdi] += 1;
            if next[Rdi] <= 3 {
                thread.resume_at(&next);
            }
        })
    });
}
