env: {id: Taxi-v4}
network: {hidden: [64]}
algorithm: {gamma: 0.95, n_step: 1, lr: {start: 3e-3, end: 3e-4}, epsilon: {start: 1, end: 0.3, steps: 50000}, batch_size: 512, train_freq: 8, target_sync_updates: 100}
train: {steps: 200000}
