"""Under torchrun: DistributedDataParallel around a compiled model, against one eager model on the whole batch."""

import copy

import torch
from torch import distributed, nn

distributed.init_process_group("gloo")
torch.manual_seed(0)
whole = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 4, 3, 2)).double()
part = copy.deepcopy(whole)
parallel = nn.parallel.DistributedDataParallel(torch.compile(part, backend="atrous", options={"strict": True}))
for _ in range(3):
    x = torch.randn(8, 3, 12, 12, dtype=torch.float64)
    for model, batch in ((whole, x), (parallel, x.chunk(distributed.get_world_size())[distributed.get_rank()])):
        model.zero_grad()
        model(batch).square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
torch.testing.assert_close(part.state_dict(), whole.state_dict())
print("agrees")
del model, parallel  # or gloo's threads outlive the group, and PyTorch may abort as Python exits
distributed.destroy_process_group()
