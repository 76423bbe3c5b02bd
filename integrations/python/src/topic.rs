//! The members of a topic.

use std::os::fd::RawFd;

use fastbox::topic::{self, Delivery};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Failure, Result};
use crate::options::{self, Trust};
use crate::pickle::{self, Outbox, Outgoing, Route, with_payload};
use crate::slot::Slot;
use crate::wait::{self, Deadline};

#[pyclass(frozen, module = "fastbox._native")]
pub struct Publisher(Slot<topic::Publisher>, Outbox);

#[pymethods]
impl Publisher {
    #[staticmethod]
    fn open(name: &str, options: &Bound<'_, PyDict>) -> Result<Self> {
        let open = |config: &_| topic::Publisher::open_with(name, config);
        options::open(options, open, |it, _| Self(Slot::new(it), Outbox::new(Route::Loan)))
    }

    fn prepare(&self, payload: &Bound<'_, PyAny>, tag: u8) -> Result<Outgoing> {
        self.1.encode(payload, tag, None)
    }

    fn send(&self, payload: &Bound<'_, PyAny>, tag: u8, timeout: Option<f64>) -> Result<()> {
        let deadline = Deadline::after(timeout)?;
        self.1.send(payload, tag, None, |outgoing| {
            self.0.block(payload.py(), deadline, |publisher, slice| {
                with_payload!(outgoing, |payload| publisher.send_timeout(payload, slice))
            })
        })
    }

    fn subscribers(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.0.take(py)?.subscribers())
    }

    fn wait_for_subscribers(
        &self,
        py: Python<'_>,
        count: usize,
        timeout: Option<f64>,
    ) -> Result<()> {
        self.0.block(py, Deadline::after(timeout)?, |it, slice| {
            it.wait_for_subscribers_timeout(count, slice)
        })
    }

    fn arm(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.0.try_take()?, topic::Publisher::arm)
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
        self.1.close();
    }
}

#[pyclass(frozen, module = "fastbox._native")]
pub struct Subscriber {
    subscriber: Slot<topic::Subscriber>,
    trust: Trust,
    /// Every member can write to every log, so a message's publisher does not tell who wrote it.
    writer: Option<u32>,
}

#[pymethods]
impl Subscriber {
    #[staticmethod]
    fn open(name: &str, delivery: &str, options: &Bound<'_, PyDict>) -> Result<Self> {
        let delivery = match delivery {
            "every" => Delivery::Every,
            "recent" => Delivery::Recent,
            "latest" => Delivery::Latest,
            _ => {
                let text = format!(
                    "there is no delivery {delivery:?}; give \"every\", \"recent\" or \"latest\""
                );
                return Err(Failure::invalid(text));
            }
        };
        let open = |config: &_| topic::Subscriber::open_with(name, delivery, config);
        options::open(options, open, |it, trust| Self {
            subscriber: Slot::new(it),
            trust,
            writer: trust.sole_user(),
        })
    }

    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Py<PyAny>> {
        let message = self.subscriber.block(
            py,
            Deadline::after(timeout)?,
            topic::Subscriber::recv_timeout,
        )?;
        pickle::load_from_peer(py, message, self.trust, self.writer)
    }

    fn missed(&self, py: Python<'_>) -> Result<u64> {
        Ok(self.subscriber.take(py)?.missed())
    }

    fn publishers(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.subscriber.take(py)?.publishers())
    }

    fn arm(&self) -> Result<Option<RawFd>> {
        wait::arm(&mut *self.subscriber.try_take()?, topic::Subscriber::arm)
    }

    fn close(&self, py: Python<'_>) {
        self.subscriber.close(py);
    }
}
