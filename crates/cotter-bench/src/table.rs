//! The printed table. A slowdown of `None` is a failure.

pub fn heading<'a>(engines: impl Iterator<Item = &'a str>) -> String {
    line("", ["native"].into_iter().chain(engines).map(String::from))
}

pub fn row(label: &str, native_seconds: Option<f64>, slowdowns: &[Option<f64>]) -> String {
    let native = native_seconds.map(|time| format!("{:.1} ms", time * 1000.0));
    let cell = |slowdown: &Option<f64>| slowdown.map_or("FAIL".into(), |by| format!("{by:.2}x"));
    line(label, [native.unwrap_or_default()].into_iter().chain(slowdowns.iter().map(cell)))
}

/// The figures are in bytes.
pub fn memory_row(label: &str, native: f64, excesses: &[Option<f64>]) -> String {
    const MIB: f64 = 1024.0 * 1024.0;
    let cell = |it: &Option<f64>| it.map_or("FAIL".into(), |it| format!("{:+.1} MiB", it / MIB));
    line(label, [format!("{:.1} MiB", native / MIB)].into_iter().chain(excesses.iter().map(cell)))
}

/// The figures are in seconds.
pub fn excess_row(label: &str, native: f64, excesses: &[Option<f64>]) -> String {
    let cell = |it: &Option<f64>| it.map_or("FAIL".into(), |it| format!("{:+.1} ms", it * 1000.0));
    line(label, [format!("{:.1} ms", native * 1000.0)].into_iter().chain(excesses.iter().map(cell)))
}

pub fn skipped(label: &str, reason: &str) -> String {
    line(label, [format!("  skipped: {}", reason.lines().next().unwrap_or_default())].into_iter())
}

fn line(label: &str, cells: impl Iterator<Item = String>) -> String {
    cells.fold(format!("{label:<16}"), |line, cell| format!("{line}{cell:>11}"))
}

/// The mean of each column. A column with a failure has none: leaving it out could flatter.
pub fn geometric_means(rows: &[Vec<Option<f64>>]) -> Vec<Option<f64>> {
    let mean = |column: usize| {
        let logarithms = rows.iter().map(|row| row[column].map(f64::ln));
        Some((logarithms.sum::<Option<f64>>()? / rows.len() as f64).exp())
    };
    (0..rows.first().map_or(0, Vec::len)).map(mean).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_spoils_only_its_own_columns_mean() {
        let means = geometric_means(&[vec![Some(2.0), Some(1.0)], vec![Some(8.0), None]]);
        assert!((means[0].unwrap() - 4.0).abs() < 1e-9);
        assert_eq!(means[1], None);
    }

    #[test]
    fn cells_line_up_under_the_heading() {
        let row = row("xz", Some(0.01234), &[Some(1.256), None]);
        let heading = heading(["run", "qemu"].into_iter());
        assert_eq!(heading, "                     native        run       qemu");
        assert_eq!(&row[..], "xz                  12.3 ms      1.26x       FAIL");
        let memory = memory_row("xz", 1048576.0, &[Some(2621440.0), None]);
        assert_eq!(&memory[..], "xz                  1.0 MiB   +2.5 MiB       FAIL");
    }
}
