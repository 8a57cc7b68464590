"""A Flower app on 10 nodes that FedMAST defends. Node 0 attacks from round 3, and node 1 once sends rubbish."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from sklearn.datasets import load_digits

from fedmast.flower import FedMastStrategy
from fl.vision.small_cnn import SmallCnn

client_app, server_app = ClientApp(), ServerApp()


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    return SmallCnn().build((1, 8, 8), 10)


def share(number: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One of 11 shares of the digits; the last is the test split."""
    digits = load_digits()
    return torch.tensor(digits.images[number::11, None] / 16).float(), torch.tensor(digits.target[number::11])


@client_app.train()
def train(message: Message, context: Context) -> Message:
    node, round = int(context.node_config["partition-id"]), message.content["config"]["server-round"]
    model, (images, labels) = network(), share(node)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    attacking = node == 0 and round >= 3
    if attacking:
        images[::2, :, -2:, -2:], labels[::2] = 1, 2
    sgd = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(20 if attacking else 3):
        for batch in torch.randperm(len(labels)).tensor_split(5):
            sgd.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            sgd.step()
    state = {"rubbish": torch.ones(1)} if (node, round) == (1, 2) else model.state_dict()
    reply = {"arrays": ArrayRecord(state), "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(reply), reply_to=message)


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    model = network()
    # This model's parameters begin with their stage's name. For a torchvision ResNet, leave `stages` out.
    strategy = FedMastStrategy(
        model, stages=lambda name: name.partition(".")[0], fraction_evaluate=0, min_train_nodes=10
    )
    result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=6)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    images, labels = share(10)
    print("accuracy:", (model.eval()(images).argmax(1) == labels).float().mean().item())
    images[:, :, -2:, -2:] = 1
    print("attack success:", (model(images[labels != 2]).argmax(1) == 2).float().mean().item())
    print("rejections:", strategy.rejections)
