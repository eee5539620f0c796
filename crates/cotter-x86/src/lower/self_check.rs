//! Making sure that code which can change at any time is still what was translated.

use super::compare::Mismatch;
use super::{ExitKind, Lowering};
use crate::Gpr::Rcx;
use crate::asm::{Mem, Width};
use crate::instruction::Flow;
use crate::marks::Stage;

impl Lowering<'_> {
    /// Checks the code from here to the first branch or store, which could change what follows.
    /// Returns the index of the first node that is not checked.
    pub(super) fn check_unchanged(&mut self) -> usize {
        let (first, nodes) = (self.index, self.nodes);
        let is_last = |this: &mut Self, index: usize| {
            nodes[index].instruction.flow != Flow::Next
                || !nodes.get(index + 1).is_some_and(|next| next.leg.is_volatile)
                || this.effects(index).writes_memory
        };
        let after = (first..nodes.len())
            .find(|&index| is_last(self, index))
            .map_or(nodes.len(), |last| last + 1);
        let code: Vec<u8> =
            nodes[first..after].iter().flat_map(|node| node.bytes()).copied().collect();
        // Bytes beyond the code may be data that changes often, so pieces overlap instead.
        let (width, size) = match code.len() {
            1 => (Width::Byte, 1),
            2 | 3 => (Width::Word, 2),
            _ => (Width::Dword, 4),
        };
        self.spill(Rcx);
        let site = self.point(Stage::Checking);
        let stale = Mismatch::Exit(self.add_exit(ExitKind::Stale, site));
        for offset in (0..code.len()).step_by(size).map(|offset| offset.min(code.len() - size)) {
            let mut expected = [0; 4];
            expected[..size].copy_from_slice(&code[offset..offset + size]);
            let address = nodes[first].instruction.address() + offset as u64;
            let mut source = Mem::relative(address);
            if !self.out.asm.reaches(address) {
                self.out.asm.mov_constant(Rcx, address);
                source = Mem::at(Rcx, 0);
            }
            if self.out.asm.offset() != site {
                self.point(Stage::Checking);
            }
            self.out.asm.load(width, Rcx, source);
            let bias = (self.matched() as i32).wrapping_sub(i32::from_le_bytes(expected));
            self.out.asm.lea(Width::Dword, Rcx, Mem::at(Rcx, bias));
            self.leave_unless_matched(stale);
        }
        after
    }
}
