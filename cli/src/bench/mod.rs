//! `fastbox bench`.

mod raw;
mod side;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print single samples: workload, bytes, ns per message, and the floor before and after
    #[arg(long)]
    raw: bool,
    /// What --raw measures
    #[arg(long, value_enum, default_value = "pingpong", requires = "raw")]
    workload: raw::Workload,
    /// Message sizes in bytes, with commas between them
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "8,64,256,1024,4096,65536,1048576,16777216"
    )]
    sizes: Vec<usize>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    raw::run(arguments.workload, &arguments.sizes)
}
