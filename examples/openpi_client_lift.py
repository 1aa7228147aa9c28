"""Drive Lift through `anyview serve` with openpi's own client.

openpi-client needs NumPy 1, so it cannot share an environment with anyview. The simulator, as the robot, runs in
anyview's Python, and this file talks to it over a pipe:

    anyview serve runs/lift --port 8000 &
    OPENPI_PYTHON examples/openpi_client_lift.py ANYVIEW_PYTHON 8000
"""

import subprocess
import sys

EPISODES = 5


def simulate():
    """In anyview's environment. Messages are in the wire format, each after its length."""
    from anyview.serving.wire import pack, unpack
    from anyview.sim.base import episode_seed
    from anyview.sim.env import ArmEnv

    env = ArmEnv(cameras="front", bump="10,10")
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=episode_seed("test", 0, episode))
        while True:
            send(sys.stdout.buffer, pack({"observation": observation, "over": env.finished, "won": env.succeeded}))
            if env.finished:
                break
            observation, *_ = env.step(unpack(receive(sys.stdin.buffer))["action"])


def drive(python, port):
    """In openpi's."""
    from openpi_client import action_chunk_broker, msgpack_numpy, websocket_client_policy

    with subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as robot:
        for episode in range(EPISODES):
            server = websocket_client_policy.WebsocketClientPolicy("127.0.0.1", int(port))
            policy = action_chunk_broker.ActionChunkBroker(server, server.get_server_metadata()["action"]["shape"][0])
            steps, moved = 0, False
            while not (state := msgpack_numpy.unpackb(receive(robot.stdout)))["over"]:
                reply = policy.infer(state["observation"])
                send(robot.stdin, msgpack_numpy.packb({"action": reply["actions"]}))
                steps, moved = steps + 1, moved or reply["moved"]
            print(f"episode {episode}: success {state['won']} after {steps} steps; knock noticed: {moved}")


def send(pipe, message):
    pipe.write(len(message).to_bytes(4, "big") + message)
    pipe.flush()


def receive(pipe):
    return pipe.read(int.from_bytes(pipe.read(4), "big"))


if __name__ == "__main__":
    drive(*sys.argv[1:]) if sys.argv[1:] else simulate()
