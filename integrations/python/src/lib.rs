//! `fastbox._native`, the thin core under the Python package. Only that package calls it.
//!
//! | module | job |
//! |---|---|
//! | `error`, `wait`, `slot`, `fork`, `import`, `options`, `sequence` | what all the classes share |
//! | `shared_file` | words that processes share beside the library's own |
//! | `view`, `message` | Python's memory as Rust sees it, and the other way round |
//! | `pickle` | objects to messages, and back |
//! | `pipe`, `claims` | what `multiprocessing` and the executor run over |
//! | `link`, `topic`, `rpc`, `group` | the library's own patterns |

mod claims;
mod error;
mod fork;
mod group;
mod import;
mod link;
mod message;
mod options;
mod pickle;
mod pipe;
mod rpc;
mod sequence;
mod shared_file;
mod slot;
mod topic;
mod view;
mod wait;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    fork::count_forks()?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<claims::Claims>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<link::Link>()?;
    module.add_class::<link::Listener>()?;
    module.add_class::<message::Message>()?;
    module.add_class::<pickle::Outgoing>()?;
    module.add_class::<pipe::Connection>()?;
    module.add_class::<rpc::Client>()?;
    module.add_class::<rpc::Pending>()?;
    module.add_class::<rpc::Request>()?;
    module.add_class::<rpc::Server>()?;
    module.add_class::<topic::Publisher>()?;
    module.add_class::<topic::Subscriber>()
}
