"""Puts fastbox's classes in the place of the standard ones, in every process of CPython's tests."""

import concurrent.futures
import multiprocessing.context

import fastbox.futures
import fastbox.multiprocessing as ours

for name in ["Pipe", "Queue", "SimpleQueue", "JoinableQueue", "Pool"]:
    setattr(multiprocessing, name, getattr(ours, name))
    setattr(multiprocessing.context.BaseContext, name, getattr(ours.context.BaseContext, name))
for name in ["Queue", "SimpleQueue", "JoinableQueue"]:
    setattr(multiprocessing.queues, name, getattr(ours.queues, name))
multiprocessing.pool.Pool = ours.pool.Pool
concurrent.futures.ProcessPoolExecutor = fastbox.futures.ProcessPoolExecutor
