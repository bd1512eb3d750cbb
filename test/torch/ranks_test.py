"""Two ranks under torchrun, which runs this file as a program."""

import torch
from torch import distributed, nn

import cleat.torch
from support import Test, assert_close


def train(wrap, rows):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.BatchNorm1d(4), nn.Linear(4, 1)).to(
        "cleat"
    )
    wrapped = wrap(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        wrapped(batch[rows].to("cleat")).square().mean().backward()
        optimizer.step()
    return model.state_dict()


def share(model):
    return nn.parallel.DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(model))


def check_collectives(rank):
    def own():
        return torch.tensor([rank, 10 + rank], device="cleat")

    x = own()
    distributed.all_reduce(x, async_op=True).wait()
    assert x.tolist() == [1, 21]
    x = own()
    distributed.broadcast(x, 1)
    assert x.tolist() == [1, 11]
    parts = [own(), own()]
    distributed.all_gather(parts, own())
    assert torch.cat(parts).tolist() == [0, 10, 1, 11]
    x = own()
    distributed.send(x, 1) if rank == 0 else distributed.recv(x, 0)
    assert x.tolist() == [0, 10]
    names = [None, None]
    distributed.all_gather_object(names, f"rank {rank}")
    assert names == ["rank 0", "rank 1"]
    distributed.barrier()


def main():
    distributed.init_process_group(device_id=torch.device("cleat:0"))
    rank = distributed.get_rank()
    check_collectives(rank)
    shared = train(share, slice(4 * rank, 4 * rank + 4))
    assert_close(shared, train(lambda model: model, slice(8)))
    assert not cleat.torch.fallbacks()
    print("matches")
    distributed.destroy_process_group()


class RanksTest(Test):
    def test_two_ranks_match_one_with_twice_the_batch(self):
        launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
        self.assertEqual(self.python(*launch.split(), __file__).count("matches"), 2)


if __name__ == "__main__":
    main()
