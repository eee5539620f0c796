//! One image of a profile, as a `gmon.out` for gprof.

use std::io::{self, Write};

use super::View;
use crate::gmon::Gmon;
use crate::{add_costs, invalid};

/// GNU gprof sums a bin in 32 bits.
const FULLEST_BIN: u64 = u32::MAX as u64;
/// Each 2³² calls take a record. A run would need weeks to make this many.
const MOST_CALLS: u64 = 1 << 50;

/// The image with this name, or else the program that spent the most.
fn choose_image(view: &View, name: Option<&str>) -> io::Result<u32> {
    let images = &view.profile.images;
    let mut spent = vec![0u64; images.len()];
    for (function, sums) in view.profile.functions.iter().zip(&view.functions) {
        add_costs(&mut spent[function.image as usize..], &sums.own[..1]);
    }
    let candidates = (0..).zip(images).filter(|(_, image)| {
        name.map_or(image.is_program, |name| name == image.path || name == image.name())
    });
    candidates.map(|it| it.0).max_by_key(|&it| spent[it as usize]).ok_or_else(|| {
        let known = Vec::from_iter(images.iter().map(crate::Image::name)).join(", ");
        invalid(format!("the profile has no image `{}`; it has {known}", name.unwrap_or("program")))
    })
}

pub fn write(view: &View, image: Option<&str>, out: &mut impl Write) -> io::Result<()> {
    let (image, functions) = (choose_image(view, image)?, &view.profile.functions);
    let own = functions.iter().zip(&view.functions).filter(|it| it.0.image == image);
    let own: Vec<_> = own.map(|(function, sums)| (function, sums.own[view.event])).collect();

    // Counts go in thousands or millions once they would overflow a bin.
    let most = own.iter().map(|it| it.1).max().unwrap_or(0);
    let steps = (0..).find(|&steps| most / 1000u64.pow(steps) < FULLEST_BIN).unwrap_or(0);
    let (divisor, prefix) = (1000u64.pow(steps), ["", "k", "M", "G", "T"][steps as usize]);
    let mut unit = [0; 16];
    let name = prefix.bytes().chain(view.profile.events[view.event].bytes());
    unit[..14].iter_mut().zip(name).for_each(|(slot, byte)| *slot = byte);
    unit[15] = unit[0];

    // gprof takes the width of the addresses from the image's file.
    let file = cotter_image::Image::open(&view.profile.images[image as usize].path);
    let is_64_bit = file.ok().is_none_or(|it| it.is_64_bit());
    let mut gmon = Gmon { is_64_bit, scale: Some((1, unit)), ..Gmon::default() };
    for (function, count) in own {
        // gprof rounds addresses down to even ones, so this bin is the function's alone.
        let low = function.address.saturating_add(1) & !1;
        let bins = gmon.histograms.entry((low, low.saturating_add(2))).or_insert(vec![0]);
        bins[0] += count.saturating_add(divisor / 2) / divisor;
    }
    for ((caller, callee), (count, _)) in view.arcs() {
        let [caller, callee] = [caller, callee].map(|it| &functions[it as usize]);
        if caller.image == image && callee.image == image {
            if count > MOST_CALLS {
                return Err(invalid(format!("{count} are too many calls for a gmon file")));
            }
            gmon.arcs.insert((caller.address, callee.address), count);
        }
    }
    gmon.write(out)
}
