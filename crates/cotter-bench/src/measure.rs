//! The order of runs, and what counts as a good one.

use std::io;

/// The lowest costs of one workload, in seconds or in bytes.
pub struct Costs {
    pub native: f64,
    pub engines: Vec<io::Result<f64>>,
}

impl Costs {
    /// Each engine's time over the native time, or `None` where the engine failed.
    pub fn slowdowns(&self) -> Vec<Option<f64>> {
        let slowdown = |time: &f64| time / self.native;
        self.engines.iter().map(|result| result.as_ref().ok().map(slowdown)).collect()
    }

    /// What each engine adds to the native cost.
    pub fn excesses(&self) -> Vec<Option<f64>> {
        self.engines.iter().map(|result| Some(result.as_ref().ok()? - self.native)).collect()
    }
}

/// Measures a workload natively and under each engine in turn, so that drift affects all alike.
///
/// `run` takes an engine's index, or `None` for a native run, and gives the cost and the output.
/// An engine that fails once is not run again; a native failure is the error.
pub fn best_of(
    runs: u32,
    engines: usize,
    mut run: impl FnMut(Option<usize>) -> io::Result<(f64, Vec<u8>)>,
) -> io::Result<Costs> {
    // The untimed first run also warms the file cache.
    let (_, expected) = run(None)?;
    let mut checked_run = |engine| match run(engine)? {
        (time, output) if contains(&output, &expected) => Ok(time),
        _ => Err(io::Error::other("the output differs from the native output")),
    };
    let engines = (0..engines).map(|_| Ok(f64::INFINITY)).collect();
    let mut best = Costs { native: f64::INFINITY, engines };
    for _ in 0..runs {
        best.native = best.native.min(checked_run(None)?);
        for (index, result) in best.engines.iter_mut().enumerate() {
            if let Ok(so_far) = *result {
                *result = checked_run(Some(index)).map(|time| time.min(so_far));
            }
        }
    }
    Ok(best)
}

/// Some peers add their own report to the program's output.
fn contains(output: &[u8], expected: &[u8]) -> bool {
    expected.is_empty() || output.windows(expected.len()).any(|window| window == expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn took(seconds: u64, output: &str) -> io::Result<(f64, Vec<u8>)> {
        Ok((seconds as f64, output.into()))
    }

    #[test]
    fn runs_take_turns_and_the_best_after_the_warm_up_counts() {
        let (mut order, mut times) = (Vec::new(), [1, 4, 6, 20, 2, 8, 10].into_iter());
        let timing = best_of(2, 2, |engine| {
            order.push(engine);
            took(times.next().unwrap(), "")
        });
        let costs = timing.unwrap();
        assert_eq!(costs.slowdowns(), [Some(3.0), Some(5.0)]);
        assert_eq!(costs.excesses(), [Some(4.0), Some(8.0)]);
        assert_eq!(order, [None, None, Some(0), Some(1), None, Some(0), Some(1)]);
    }

    #[test]
    fn an_engine_that_fails_or_loses_output_is_dropped() {
        let mut runs = 0;
        let timing = best_of(3, 3, |engine| {
            runs += 1;
            match engine {
                None => took(1, "answer"),
                Some(0) => took(2, "banner answer report"),
                Some(1) => took(2, "answe"),
                Some(_) => Err(io::Error::other("crashed")),
            }
        });
        assert_eq!(timing.unwrap().slowdowns(), [Some(2.0), None, None]);
        assert_eq!(runs, 1 + 4 + 2 + 2);
    }

    #[test]
    fn native_output_that_varies_is_an_error() {
        let mut outputs = ["a", "b"].into_iter();
        assert!(best_of(1, 0, |_| took(1, outputs.next().unwrap())).is_err());
    }
}
