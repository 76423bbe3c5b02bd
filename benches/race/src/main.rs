//! The race's workloads over the Rust contestants. See README.md for the output.
//! Usage: contestants fastbox|iceoryx2|shaq|socket WORKLOAD SIZE,SIZE,...

mod bare;
mod iceoryx;
mod ours;
mod side;

fn main() {
    let args: Vec<String> = std::env::args().collect();
    let workload = &args[2];
    let sizes: Vec<usize> = args[3].split(',').map(|size| size.parse().unwrap()).collect();
    match args[1].as_str() {
        "fastbox" => ours::run(workload, &sizes),
        "iceoryx2" => iceoryx::run(workload, &sizes),
        "shaq" if sizes.contains(&8) => bare::shaq(workload),
        "shaq" => {}
        _ => bare::socket(workload, &sizes),
    }
    // SAFETY: a null status is allowed.
    unsafe { libc::wait(std::ptr::null_mut()) };
}
