from support import run_ranks


def test_a_program_may_end_while_the_last_callback_is_still_running(tmp_path):
    code = """
        import os, time, torch, mxops, torch.distributed as dist
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(99, 99))
        model.register_comm_hook(mxops.ddp.CompressionState(), mxops.ddp.compressed_allreduce_hook)

        def linger(future, result, set_result=torch.futures.Future.set_result):
            set_result(future, result)
            for _ in range(50):
                time.sleep(0.01)
            print("returned")

        torch.futures.Future.set_result = linger
        model(torch.ones(4, 99)).sum().backward()
    """
    assert [output.split()[-1:] for output in run_ranks(code, tmp_path)] == [["returned"]] * 2
