//! gprof's flat profile and call graph, from the files that `gcc -pg` programs write.

mod graph;
mod print;

use std::io::{self, Read, Write};

use cotter_image::Image;

use crate::gmon::Gmon;
use crate::invalid;
use graph::Graph;

/// What to print.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// Drop static functions; their costs go to the function before them
    #[arg(short = 'a', long)]
    pub no_static: bool,
    /// Leave out the explanations
    #[arg(short, long)]
    pub brief: bool,
    /// Add the calls that the machine code could make, with a count of zero
    #[arg(short = 'c', long)]
    pub static_call_graph: bool,
    /// Leave NAME out of the graph, with the functions that only it leads to
    #[arg(short = 'e', value_name = "NAME")]
    pub hide: Vec<String>,
    /// As -e, and take its time out of the graph's totals
    #[arg(short = 'E', value_name = "NAME")]
    pub exclude: Vec<String>,
    /// Show only NAME and its descendants in the graph
    #[arg(short = 'f', value_name = "NAME")]
    pub show: Vec<String>,
    /// As -f, and count only their time in the graph's totals
    #[arg(short = 'F', value_name = "NAME")]
    pub focus: Vec<String>,
    /// Treat each static function as if it were given to -E
    #[arg(long)]
    pub exclude_locals: bool,
    /// Print the flat profile, and not the graph unless -q is given
    #[arg(short = 'p', long)]
    pub flat_profile: bool,
    /// Print the call graph, and not the flat profile unless -p is given
    #[arg(short = 'q', long)]
    pub graph: bool,
    /// List the functions that were never used too
    #[arg(short = 'z', long)]
    pub display_unused_functions: bool,
}

/// The sum of some `gmon.out` files of one program.
pub struct Sum<'a> {
    program: &'a Image,
    gmon: Gmon,
}

impl<'a> Sum<'a> {
    /// The sum of no files.
    pub fn new(program: &'a Image) -> Self {
        Self { program, gmon: Gmon { is_64_bit: program.is_64_bit(), ..Gmon::default() } }
    }

    /// Adds a file.
    pub fn add(&mut self, file: impl Read) -> io::Result<()> {
        self.gmon.read(file)?;
        let range = self.program.range();
        match self.gmon.arcs.keys().find(|(_, callee)| !range.contains(callee)) {
            Some((_, callee)) => Err(invalid(format!(
                "it is from another program: this one has no code at {callee:#x}"
            ))),
            None => Ok(()),
        }
    }

    /// Writes the sum as one file, with no count cut short.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.gmon.write(out)
    }

    /// Prints the flat profile and the call graph.
    pub fn print(&self, options: &Options, out: &mut impl Write) -> io::Result<()> {
        let graph = Graph::new(self.program, &self.gmon, options)?;
        let both = options.flat_profile == options.graph;
        if both || options.flat_profile {
            print::flat_profile(&graph, options, out)?;
        }
        if both {
            writeln!(out, "\x0c")?;
        }
        if both || options.graph {
            print::call_graph(&graph, options, out)?;
        }
        Ok(())
    }
}
