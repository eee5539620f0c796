//! Making sure that code which can change at any time is still what was translated.

use super::compare::Mismatch;
use super::{ExitKind, Lowering};
use crate::Gpr::Rcx;
use crate::asm::{Mem, Width};
use crate::marks::Stage;
use crate::{DecodedTrace, Instruction};

impl Lowering<'_> {
    /// Checks `upcoming` as far as its first store, which could change what follows. Returns the
    /// address at which the check ends.
    pub(super) fn check_unchanged(
        &mut self,
        upcoming: &[Instruction],
        trace: &DecodedTrace,
    ) -> u64 {
        let store = upcoming.iter().position(|it| it.may_write_memory(&mut self.out.facts));
        let (start, end) =
            (upcoming[0].address(), upcoming[store.unwrap_or(upcoming.len() - 1)].end());
        // Bytes beyond the code may be data that changes often, so pieces overlap instead.
        let (width, size) = match end - start {
            1 => (Width::Byte, 1),
            2 | 3 => (Width::Word, 2),
            _ => (Width::Dword, 4),
        };
        self.spill(Rcx);
        let site = self.point(Stage::Checking);
        let stale = Mismatch::Exit(self.add_exit(ExitKind::Stale, site));
        for piece in (start..end).step_by(size as usize).map(|piece| piece.min(end - size)) {
            let mut expected = [0; 4];
            expected[..size as usize].copy_from_slice(trace.bytes(piece..piece + size));
            let mut source = Mem::relative(piece);
            if !self.out.asm.reaches(piece) {
                self.out.asm.mov_constant(Rcx, piece);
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
        self.reload(Rcx);
        end
    }
}
