# Coins in Debian's headless Godot. To train in the editor, add `env.command=null env.port=7450` and press Play.
env:
  command: [godot3-server, --path, ., --fixed-fps, 60]
  port: 0
  arenas: 16
network: {hidden: [32, 32]} # GDScript is slow, so the bot is small.
train: {steps: 30000}
