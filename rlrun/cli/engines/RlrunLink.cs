// Lets rlrun train in a Unity game. Add RlrunLink to an object of a scene for training, and put the arenas below it.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Net;
using System.Net.Sockets;
using System.Text;
using System.Text.RegularExpressions;
using System.Threading.Tasks;
using UnityEngine;

namespace Rlrun.Unity
{
    /// <summary>Answers rlrun from FixedUpdate, and never waits for it.</summary>
    public sealed class RlrunLink : MonoBehaviour
    {
        const int FramesBetweenTries = 25;

        [Tooltip("env.port. RLRUN_PORT takes its place where rlrun starts the game.")]
        public int port = 7450;
        [Tooltip("The physics frames that an action lasts. With 0, a move is answered at once, as in a board game.")]
        public int framesPerAction = 4;

        readonly string givenPort = Environment.GetEnvironmentVariable("RLRUN_PORT");
        readonly List<Arena> acting = new List<Arena>();
        readonly byte[] block = new byte[1 << 16];
        Arena[] arenas;
        TcpClient client;
        Task connecting;
        string unread = "";
        string[] requests; // One for each arena, until they are answered.
        bool isList;
        int framesLeft, framesUntilTry;

        void Start()
        {
            arenas = GetComponentsInChildren<Arena>();
            Application.runInBackground = true; // Otherwise Unity pauses while the terminal has the focus.
        }

        void FixedUpdate()
        {
            try
            {
                if (framesLeft == 0)
                {
                    Send();
                    Receive();
                }
                if (framesLeft == 0) Send();
            }
            catch (Exception error) when (error is IOException || error is SocketException) { Lose(); }
            if (framesLeft == 0) return;
            framesLeft--;
            foreach (Arena arena in acting) arena.Advance(Time.fixedDeltaTime);
        }

        void OnDisable()
        {
            client?.Close();
            client = null;
            requests = null;
            unread = "";
            framesLeft = 0;
        }

        void Lose()
        {
            OnDisable();
            if (givenPort != null) Application.Quit();
        }

        void Receive()
        {
            if (client == null && --framesUntilTry < 0)
            {
                framesUntilTry = FramesBetweenTries;
                client = new TcpClient(AddressFamily.InterNetwork) { NoDelay = true };
                connecting = client.ConnectAsync(IPAddress.Loopback, givenPort == null ? port : int.Parse(givenPort));
            }
            if (client == null || !connecting.IsCompleted) return;
            if (connecting.Exception != null) { Lose(); return; }
            if (!client.Client.Poll(0, SelectMode.SelectRead)) return;
            int count = client.Client.Receive(block);
            if (count == 0) { Lose(); return; }
            unread += Encoding.ASCII.GetString(block, 0, count);
            if (unread[unread.Length - 1] == '\n') Begin();
        }

        void Begin()
        {
            string[] given = Regex.Matches(unread, @"null|\{.*?\}").Cast<Match>().Select(one => one.Value).ToArray();
            isList = unread[0] == '[';
            unread = "";
            acting.Clear();
            if (given.Length > arenas.Length)
            {
                Debug.LogError($"rlrun asks for {given.Length} arenas, and there are {arenas.Length}");
                Lose();
                return;
            }
            for (int i = 0; i < given.Length; i++)
            {
                if (given[i] == "null") continue;
                string[] parts = given[i].Split("{}[]\":,".ToCharArray(), StringSplitOptions.RemoveEmptyEntries);
                if (parts[0] == "Reset") arenas[i].BeginEpisode(int.Parse(parts[1]));
                else if (parts[0] == "SelectedAction") arenas[i].TakeAction(ulong.Parse(parts[1]));
                else arenas[i].SetAxes(parts.Skip(1).Select(one => float.Parse(one, CultureInfo.InvariantCulture)).ToArray());
                if (parts[0] != "Reset") acting.Add(arenas[i]);
            }
            requests = given;
            framesLeft = acting.Count > 0 ? framesPerAction : 0;
        }

        void Send()
        {
            if (requests == null) return;
            string answers = string.Join(",", requests.Select((one, i) => one == "null" ? one : arenas[i].Observe().ToJson()));
            requests = null;
            byte[] line = Encoding.UTF8.GetBytes(isList ? $"[{answers}]\n" : $"{answers}\n");
            client.GetStream().Write(line, 0, line.Length);
        }
    }

    /// <summary>One copy of the game. It must stand still from Observe until its next action, since it may have to wait.</summary>
    public abstract class Arena : MonoBehaviour
    {
        /// <summary>Starts anew. It draws all chance from a generator of its own, such as new System.Random(seed).</summary>
        public abstract void BeginEpisode(int seed);
        /// <summary>Gets one of the ids in Actions.</summary>
        public virtual void TakeAction(ulong id) => throw new NotSupportedException("an arena with Actions overrides TakeAction");
        /// <summary>Gets a number from -1 to 1 for each of the Axes.</summary>
        public virtual void SetAxes(float[] axes) => throw new NotSupportedException("an arena with Axes overrides SetAxes");
        /// <summary>Is called in each physics frame while an action lasts.</summary>
        public virtual void Advance(float seconds) { }
        public abstract Answer Observe();
    }

    /// <summary>What an arena shows after a reset or an action.</summary>
    public struct Answer
    {
        public float[] State;
        /// <summary>The ids that are legal now. With continuous controls, give their number as Axes instead.</summary>
        public ulong[] Actions;
        public int? Axes;
        /// <summary>What was earned since the last action.</summary>
        public float Reward;
        /// <summary>Done ends an episode for good. Truncated cuts off one that could have gone on.</summary>
        public bool Done, Truncated;
        /// <summary>In a turn-based game: the seat to move, each seat's reward, and the move of the game's own bot.</summary>
        public int? Player;
        public float[] Rewards;
        public ulong? Suggested;
        /// <summary>At an episode's end: the numbers for log.info, and is_success as 1 or 0.</summary>
        public IDictionary<string, float> Info;

        public string ToJson()
        {
            string info = Info == null ? null : "{" + string.Join(",", Info.Select(one => $"\"{one.Key}\":{Text(one.Value)}")) + "}";
            string[] names = { "State", "Actions", "Axes", "Reward", "Done", "Truncated", "Player", "Suggested", "Info" };
            string[] values =
            {
                List(State?.Select(Text)), List(Actions?.Select(id => id.ToString())), Axes?.ToString(),
                List(Rewards?.Select(Text)) ?? Text(Reward), Done ? "true" : "false", Truncated ? "true" : null,
                Player?.ToString(), Suggested?.ToString(), info,
            };
            return "{" + string.Join(",", names.Zip(values, (name, value) => value == null ? null : $"\"{name}\":{value}").OfType<string>()) + "}";
        }

        static string Text(float value) => value.ToString("R", CultureInfo.InvariantCulture);

        static string List(IEnumerable<string> values) => values == null ? null : $"[{string.Join(",", values)}]";
    }
}
