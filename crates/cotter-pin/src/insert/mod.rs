//! The tool's requests to insert calls and change code, and carrying them out.

mod arguments;
pub mod buffers;
mod elements;
pub mod list;
pub mod probed;
pub mod prototypes;
pub mod replacement;
pub mod scattered;
pub mod translation;
pub mod versions;

use cotter::raw::Call;
use cotter::{Destination, Site};

use self::arguments::{Arguments, WriteBack};
use self::list::List;
use crate::callbacks::{self, Event};
use crate::code::{self, Code, Entry, Ins, ins};
use crate::command::command;
use crate::constants::*;
use crate::events::Pin;
use crate::ffi::VaList;
use crate::images::Handle;
use crate::messages::fail;
use crate::registers::{self, Reg, gpr, of_tool};
use crate::threads::CONDITION;

pub const MAX_ARGUMENTS: usize = 21;

/// One insertion, at a site that is yet to be chosen.
type Step = Box<dyn FnOnce(Site<'static, Pin>)>;

#[derive(Clone, Copy)]
enum Target {
    Function(u64),
    Buffer(u32),
    Replacement { function: u64, has_own_arguments: bool },
}

#[derive(Clone)]
pub struct Insertion {
    point: u32,
    role: u32,
    is_predicated: bool,
    target: Target,
    list: List,
}

pub enum Request {
    Call(Insertion),
    /// An insertion that is not a call, with its point and order.
    Other(u32, i32, Step),
    /// A jump that stands for a deleted branch.
    Substitute(Step),
    /// A call that may go anywhere in a block, with its order.
    Anywhere(cotter::Block<'static, Pin>, i32, Call),
}

fn site(entry: &Entry, point: u32, order: i32) -> Site<'static, Pin> {
    match point {
        IPOINT_AFTER => entry.after(),
        IPOINT_TAKEN_BRANCH => entry.taken(),
        _ => entry.before(),
    }
    .order(order)
}

fn obstacle(entry: &Entry, point: u32) -> Option<String> {
    let (name, test) = match point {
        IPOINT_BEFORE | IPOINT_ANYWHERE => return None,
        IPOINT_AFTER if entry.falls_through() => return None,
        IPOINT_TAKEN_BRANCH if entry.has_taken_edge() => return None,
        IPOINT_AFTER => ("IPOINT_AFTER", "INS_IsValidForIpointAfter"),
        IPOINT_TAKEN_BRANCH => ("IPOINT_TAKEN_BRANCH", "INS_IsValidForIpointTakenBranch"),
        _ => return Some(format!("{point} is not an IPOINT")),
    };
    Some(format!("Inserting {name} with invalid instruction `{}`; check {test}", **entry))
}

impl Insertion {
    fn new(point: u32, role: u32, is_predicated: bool, function: u64, list: &mut VaList) -> Self {
        Self {
            point,
            role,
            is_predicated,
            target: Target::Function(function),
            list: List::read(list, false),
        }
    }

    fn request_at(self, instruction: &Ins) {
        obstacle(instruction, self.point).inspect(|why| self.list.refuse(format_args!("{why}")));
        let point = if self.point == IPOINT_ANYWHERE { IPOINT_BEFORE } else { self.point };
        instruction.request(Request::Call(Self { point, ..self }));
    }

    /// The call itself, where its result goes, and the steps before and after it.
    fn call(
        &self,
        entry: &Entry,
        function: u64,
    ) -> (Call, Option<Destination>, Vec<Step>, Vec<Step>) {
        let mut arguments = Arguments::new(entry, self.point, &self.list);
        let destination = arguments.destination();
        let call = if self.list.exposes_mxcsr {
            replacement::exposing_mxcsr(function, &mut arguments)
        } else {
            // SAFETY: the tool vouches for its function and the arguments.
            unsafe { Call::new(function as *const (), &arguments.words) }
        };
        if self.list.expects_inlining && command().checks_inlining && !call.can_be_inlined() {
            self.list.refuse(format_args!(
                "the analysis routine is expected to be inlined, but is not inlineable; -log_inline says why"
            ));
        }
        let after = arguments.write_backs.into_iter().map(WriteBack::step).chain(arguments.after);
        (call, destination, arguments.before, after.collect())
    }

    fn site(&self, entry: &Entry) -> Site<'static, Pin> {
        let site = site(entry, self.point, self.list.order);
        // An If always runs.
        if self.is_predicated && self.role != COTTER_IF && entry.is_predicated() {
            site.predicated()
        } else {
            site
        }
    }

    /// Makes it an If call whose result is left in [`CONDITION`].
    fn insert_as_condition(&self, entry: &Entry) {
        let Target::Function(function) = self.target else { return };
        let (call, _, before, after) = self.call(entry, function);
        before.into_iter().for_each(|step| step(self.site(entry)));
        self.site(entry).call_raw(call, Some(CONDITION.into()));
        after.into_iter().for_each(|step| step(self.site(entry)));
    }

    fn insert(&self, code: &Code, entry: &Entry, condition: Option<Self>) {
        let steps = match self.target {
            Target::Buffer(id) => buffers::fill(id, Arguments::new(entry, self.point, &self.list)),
            Target::Replacement { function, has_own_arguments } => {
                return replacement::insert(
                    code,
                    function,
                    has_own_arguments,
                    Arguments::new(entry, self.point, &self.list),
                );
            }
            Target::Function(function) => {
                let (call, destination, mut steps, after) = self.call(entry, function);
                if steps.is_empty() && after.is_empty() {
                    match condition.as_ref().map(|it| it.alone(entry)) {
                        None => return self.site(entry).call_raw(call, destination),
                        Some(Some(test)) => {
                            return self.site(entry).when_raw(test).call_raw(call, destination);
                        }
                        Some(None) => {}
                    }
                }
                steps.push(Box::new(move |site| site.call_raw(call, destination)));
                steps.into_iter().chain(after).collect()
            }
        };
        condition.as_ref().inspect(|it| it.insert_as_condition(entry));
        for step in steps {
            let site = self.site(entry);
            step(if condition.is_some() {
                site.when(CONDITION, |result| result != 0)
            } else {
                site
            });
        }
    }

    /// Its call, if that needs no other steps.
    fn alone(&self, entry: &Entry) -> Option<Call> {
        let Target::Function(function) = self.target else { return None };
        let (call, _, before, after) = self.call(entry, function);
        (before.is_empty() && after.is_empty()).then_some(call)
    }
}

pub fn carry_out(code: &Code, requests: Vec<(Handle, Request)>) {
    let mut conditions: Vec<(Handle, Insertion)> = Vec::new();
    let substitutes = requests.iter().filter(|it| matches!(it.1, Request::Substitute(_)));
    let substituted: Vec<Handle> = substitutes.map(|it| it.0).collect();
    for (handle, mut request) in requests {
        // The jump leaves first, so the calls for the branch's edge come just before it.
        if let Request::Call(call) = &mut request
            && call.point == IPOINT_TAKEN_BRANCH
            && substituted.contains(&handle)
        {
            (call.point, call.list.order) = (IPOINT_BEFORE, i32::MAX - 1);
        }
        let entry = || code.entry(handle);
        if code.listing().is_some() {
            entry().split_repeats();
        }
        match request {
            Request::Anywhere(block, order, call) => {
                block.anywhere().order(order).call_raw(call, None)
            }
            Request::Other(point, order, step) => step(site(entry(), point, order)),
            Request::Substitute(step) => step(site(entry(), IPOINT_BEFORE, i32::MAX)),
            Request::Call(call) if call.role == COTTER_IF => conditions.push((handle, call)),
            Request::Call(call) if call.role == COTTER_THEN => {
                let position =
                    conditions.iter().rposition(|it| (it.0, it.1.point) == (handle, call.point));
                let position = position.unwrap_or_else(|| {
                    call.list.refuse(format_args!("a Then call has no If call at its point"))
                });
                let condition = conditions.remove(position).1;
                let is_predicated = call.is_predicated || condition.is_predicated;
                Insertion { is_predicated, ..call }.insert(code, entry(), Some(condition));
            }
            Request::Call(call) => call.insert(code, entry(), None),
        }
    }
    conditions.iter().for_each(|(handle, call)| call.insert_as_condition(code.entry(*handle)));
}

fn check_ahead_of_time(function: &str) {
    if callbacks::current() == Some(Event::Trace) {
        fail!("{function} is NOT supported from the tool's TRACE or INS instrumentation callback");
    }
}

fn destination(reg: Reg) -> Destination {
    let found = gpr(reg).map(Into::into).or(of_tool(reg).map(Into::into));
    found.unwrap_or_else(|| {
        fail!("{} is neither a general-purpose register nor a tool register", registers::name(reg))
    })
}

fn request_other(
    handle: Handle,
    point: u32,
    order: i32,
    step: impl FnOnce(Site<'static, Pin>) + 'static,
) {
    obstacle(&ins(handle), point).inspect(|why| fail!("{why}"));
    ins(handle).request(Request::Other(point, order, Box::new(step)));
}

/// Tools that emulate a branch delete it, and put the jump after it.
fn request_jump(handle: Handle, point: u32, step: impl FnOnce(Site<'static, Pin>) + 'static) {
    if point == IPOINT_AFTER && !ins(handle).falls_through() {
        ins(handle).request(Request::Substitute(Box::new(step)));
    } else {
        request_other(handle, point, i32::MAX, step);
    }
}

pub extern "C" fn cotter_insert_ins(
    handle: Handle,
    point: u32,
    role: u32,
    is_predicated: bool,
    function: u64,
    list: &mut VaList,
) {
    let insertion = Insertion::new(point, role, is_predicated, function, list);
    if point == IPOINT_ANYWHERE && role != COTTER_PLAIN {
        let kind = if role == COTTER_IF { "If" } else { "Then" };
        insertion.list.refuse(format_args!(
            "Inserting IPOINT_ANYWHERE is not a valid action for INS_Insert{kind}Call API"
        ));
    }
    insertion.request_at(&ins(handle));
}

pub extern "C" fn cotter_insert_bbl(
    handle: Handle,
    point: u32,
    role: u32,
    _: bool,
    function: u64,
    list: &mut VaList,
) {
    let (insertion, (block, handles)) =
        (Insertion::new(point, role, false, function, list), code::block(handle));
    let is_movable =
        |item: &list::Item| matches!(item.kind, IARG_ADDRINT..=IARG_INST_PTR | IARG_THREAD_ID);
    let first = ins(handles.start);
    match point {
        IPOINT_AFTER | IPOINT_TAKEN_BRANCH => insertion.request_at(&ins(handles.end - 1)),
        IPOINT_ANYWHERE
            if role == COTTER_PLAIN
                && insertion.list.result.is_none()
                && !insertion.list.exposes_mxcsr
                && insertion.list.items.iter().all(is_movable) =>
        {
            let call = insertion.call(&Entry::new(block.first(), handles), function).0;
            first.request(Request::Anywhere(block, insertion.list.order, call));
        }
        _ => insertion.request_at(&first),
    }
}

pub extern "C" fn cotter_insert_trace(
    trace: &cotter::Trace<Pin>,
    point: u32,
    role: u32,
    _: bool,
    function: u64,
    list: &mut VaList,
) {
    let (insertion, last) =
        (Insertion::new(point, role, false, function, list), trace.instructions().len() as Handle);
    match point {
        IPOINT_TAKEN_BRANCH => (1..=last)
            .map(ins)
            .filter(|it| it.has_taken_edge())
            .for_each(|it| insertion.clone().request_at(&it)),
        IPOINT_AFTER => insertion.request_at(&ins(last)),
        _ => insertion.request_at(&ins(1)),
    }
}

pub extern "C" fn cotter_insert_rtn(
    routine: Handle,
    point: u32,
    role: u32,
    _: bool,
    function: u64,
    list: &mut VaList,
) {
    check_ahead_of_time("RTN_InsertCall");
    let insertion = Insertion::new(IPOINT_BEFORE, role, false, function, list);
    let all = code::open_routine(routine).handles().map(ins);
    match point {
        IPOINT_BEFORE => all.take(1).for_each(|it| insertion.clone().request_at(&it)),
        IPOINT_AFTER => {
            all.filter(|it| it.is_return()).for_each(|it| insertion.clone().request_at(&it))
        }
        _ => insertion
            .list
            .refuse(format_args!("RTN_InsertCall takes only IPOINT_BEFORE and IPOINT_AFTER")),
    }
}

pub extern "C" fn INS_Delete(handle: Handle) {
    ins(handle).delete();
}

pub extern "C" fn INS_InsertDirectJump(handle: Handle, point: u32, target: u64) {
    request_jump(handle, point, move |site| site.jump(target));
}

pub extern "C" fn INS_InsertIndirectJump(handle: Handle, point: u32, reg: Reg) {
    let register = destination(reg);
    request_jump(handle, point, move |site| site.jump_through(register));
}

pub extern "C" fn PIN_RemoveInstrumentation() {
    cotter::remove_instrumentation();
}

pub extern "C" fn PIN_RemoveInstrumentationInRange(first: u64, last: u64) {
    cotter::remove_instrumentation_in(first..last.saturating_add(1));
}
