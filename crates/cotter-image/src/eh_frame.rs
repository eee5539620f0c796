//! Finds the entries of `.eh_frame`. Here gimli sees only unbiased addresses.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, ParsedEhFrameHdr, UnwindSection,
};

use crate::Image;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Where the rules for a range of code are.
pub struct Entry {
    range: Range<u64>,
    offset: usize,
    is_signal_frame: bool,
}

impl Entry {
    /// A signal trampoline is aligned, but its entry starts a byte early for unwinders' sake.
    pub fn code(&self) -> Range<u64> {
        let early_bytes = if self.is_signal_frame { self.range.start % 2 } else { 0 };
        self.range.start.saturating_add(early_bytes)..self.range.end
    }
}

pub struct UnwindTables<'a> {
    image: &'a Image,
    header: Option<ParsedEhFrameHdr<Reader<'a>>>,
    pub frames: EhFrame<Reader<'a>>,
    pub bases: BaseAddresses,
}

impl<'a> UnwindTables<'a> {
    pub fn of(image: &'a Image) -> Option<Self> {
        let header_address = image.headers.eh_frame_hdr;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address.unwrap_or(0));
        let header = header_address.and_then(|address| {
            let header = EhFrameHdr::new(image.data_at(image.biased(address))?, LittleEndian);
            header.parse(&bases, image.address_size()).ok()
        });
        let (address, data) = match image.section_named(".eh_frame") {
            Some(section) => (image.unbiased(section.range.start), section.data()),
            None => {
                let address = header.as_ref()?.eh_frame_ptr().direct().ok()?;
                (address, image.data_at(image.biased(address))?)
            }
        };
        let mut frames = EhFrame::new(data, LittleEndian);
        frames.set_address_size(image.address_size());
        Some(Self { image, header, frames, bases: bases.set_eh_frame(address) })
    }

    /// The entry that covers a biased address.
    pub fn entry_at(&self, address: u64) -> Option<FrameDescriptionEntry<Reader<'a>>> {
        let unbiased = self.image.unbiased(address);
        let offset = match self.header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(table) => {
                let entry = table.lookup(unbiased, &self.bases).ok()?.direct().ok()?;
                entry.checked_sub(self.bases.eh_frame.section?)? as usize
            }
            // Static programs often have no table.
            None => {
                let entries =
                    self.image.lazy.frame_entries.get_or_init(|| self.image.frame_entries());
                entries[..entries.partition_point(|e| e.range.start <= address)].last()?.offset
            }
        };
        let offset = EhFrameOffset(offset);
        let entry = self.frames.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(unbiased))
    }

    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut records = self.frames.entries(&self.bases);
        while let Ok(Some(record)) = records.next() {
            if let CieOrFde::Fde(partial) = record
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.len() > 0
            {
                entries.push(Entry {
                    range: self.image.biased_range(entry.initial_address(), entry.len()),
                    offset: entry.offset(),
                    is_signal_frame: entry.is_signal_trampoline(),
                });
            }
        }
        entries.sort_by_key(|entry| entry.range.start);
        entries
    }
}

impl Image {
    /// All the entries, by address.
    pub(crate) fn frame_entries(&self) -> Vec<Entry> {
        UnwindTables::of(self).map(|tables| tables.entries()).unwrap_or_default()
    }
}
